//! How a rank introduces itself to rank 0, and how both prove that they know the job's secret.
//!
//! Rank 0 sends a random challenge. The other rank answers with its identity, a challenge of its
//! own, and an HMAC over all three. Rank 0 then refuses it, or answers with its own HMAC. So the
//! secret never travels, and an old answer cannot be used again. Without a secret the key is empty.

use std::io::{self, Read};
use std::net::TcpStream;

use hmac::{Hmac, Mac};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::Sha256;

const MAX_LINE_BYTES: usize = 2048;

pub(super) type Challenge = [u8; 16];

/// Who a rank says it is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Identity {
    /// The version.
    pub debubble: String,
    pub job: u64,
    pub rank: usize,
    pub size: usize,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Greeting {
    pub identity: Identity,
    challenge: Challenge,
    proof: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Answer {
    Accepted { proof: Vec<u8> },
    Refused { reason: String },
}

/// Each side signs its own name, so that neither can send the other's proof back.
#[derive(Clone, Copy, Serialize)]
enum Signer {
    RankZero,
    OtherRank,
}

pub(super) fn new_challenge() -> io::Result<Challenge> {
    let mut challenge = Challenge::default();
    getrandom::fill(&mut challenge).map_err(|error| io::Error::other(error.to_string()))?;
    Ok(challenge)
}

impl Greeting {
    /// `asked` is rank 0's challenge, here and below.
    pub fn new(identity: Identity, secret: &str, asked: Challenge) -> io::Result<Self> {
        let mut greeting = Self { identity, challenge: new_challenge()?, proof: Vec::new() };
        greeting.proof = greeting.mac(Signer::OtherRank, secret, asked).finalize().into_bytes().to_vec();
        Ok(greeting)
    }

    pub fn is_authentic(&self, secret: &str, asked: Challenge) -> bool {
        self.mac(Signer::OtherRank, secret, asked).verify_slice(&self.proof).is_ok()
    }

    pub fn accept(&self, secret: &str, asked: Challenge) -> Answer {
        Answer::Accepted { proof: self.mac(Signer::RankZero, secret, asked).finalize().into_bytes().to_vec() }
    }

    /// Whether `proof` comes from a rank 0 that knows the secret.
    pub fn is_accepted_by(&self, proof: &[u8], secret: &str, asked: Challenge) -> bool {
        self.mac(Signer::RankZero, secret, asked).verify_slice(proof).is_ok()
    }

    fn mac(&self, signer: Signer, secret: &str, asked: Challenge) -> Hmac<Sha256> {
        let message = serde_json::to_vec(&(signer, asked, self.challenge, &self.identity)).expect("plain data");
        Hmac::<Sha256>::new_from_slice(secret.as_bytes()).expect("HMAC takes a key of any length").chain_update(message)
    }
}

/// Collects one short line from a non-blocking socket. It reads nothing past the line, since a rank
/// process gets the socket next.
#[derive(Default)]
pub(super) struct LineReader(Vec<u8>);

impl LineReader {
    /// `None` means that the line is not complete yet.
    pub fn poll<T: DeserializeOwned>(&mut self, mut stream: &TcpStream) -> io::Result<Option<T>> {
        while self.0.len() < MAX_LINE_BYTES {
            let mut byte = [0];
            match stream.read_exact(&mut byte) {
                Ok(()) if byte == *b"\n" => return Ok(Some(serde_json::from_slice(&std::mem::take(&mut self.0))?)),
                Ok(()) => self.0.extend(byte),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(None),
                Err(error) => return Err(error),
            }
        }
        Err(io::Error::other("what answers there is not debubble"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proof_fits_only_its_secret_its_challenge_its_identity_and_its_side() {
        let identity = Identity { debubble: "1".into(), job: 0, rank: 1, size: 3 };
        let mut greeting = Greeting::new(identity, "secret", [1; 16]).unwrap();
        assert!(greeting.is_authentic("secret", [1; 16]));
        assert!(!greeting.is_authentic("", [1; 16]) && !greeting.is_authentic("secret", [2; 16]));
        assert!(!greeting.is_accepted_by(&greeting.proof, "secret", [1; 16]));
        greeting.identity.rank = 2;
        assert!(!greeting.is_authentic("secret", [1; 16]));
    }
}
