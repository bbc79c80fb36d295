//! What a call waits for when it connects a cold channel.

use super::{Dependency, Graph, Node, Phase, Reason};
use crate::OpId;

/// Each peer of a call waits for all its other peers. Beyond so many, they do so through one node,
/// which keeps the edges linear in number.
const MANY_PEERS: usize = 32;

impl Graph<'_> {
    /// A cold call returns once the first calls at the other ends have been made, and the first
    /// calls at the other ends of those.
    pub(super) fn dependencies_of_connecting(&self, call: OpId, visit: &mut impl FnMut(Dependency)) {
        if let Some(host_block) = self.host_block.get(call) {
            visit(Dependency::After(self.return_of(host_block), Reason::Host));
        }
        self.peers_called(call, call, visit);
        for &peer in self.connects.get(&call).into_iter().flatten().flatten() {
            match self.has_many_peers(peer) {
                true => visit(Dependency::After(Node { op: peer, phase: Phase::PeersCalled }, Reason::Itself)),
                false => self.peers_called(peer, call, visit),
            }
        }
    }

    /// Visits what holds up the first calls at the other ends of `call`, but for `own`.
    pub(super) fn peers_called(&self, call: OpId, own: OpId, visit: &mut impl FnMut(Dependency)) {
        for peer in self.connects.get(&call).into_iter().flatten() {
            match peer.map(|other| (other, self.host_block.get(other))) {
                Ok((other, Some(host_block))) if other != own => {
                    visit(Dependency::After(self.return_of(host_block), Reason::Connect(other)));
                }
                Ok(_) => {}
                Err(worker) => visit(Dependency::Missing(worker)),
            }
        }
    }

    /// Whether a call has the phase `PeersCalled`.
    pub(crate) fn has_many_peers(&self, call: OpId) -> bool {
        self.connects.get(&call).is_some_and(|peers| peers.len() > MANY_PEERS)
    }
}
