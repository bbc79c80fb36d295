//! The Chrome trace format as PyTorch writes it. Events are handed on one by one, and never all held.

use std::borrow::Cow;
use std::fmt;

use debubble_sim::internal::null_as_default;
use serde::de::{DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

/// What a file says besides its events.
#[derive(Default)]
pub(super) struct Header {
    pub has_events: bool,
    pub distributed: Distributed,
    pub gpu: Option<String>,
    pub host: Option<String>,
}

#[derive(Default, Deserialize)]
pub(super) struct Distributed {
    pub rank: Option<u32>,
    pub world_size: Option<u32>,
    pub pg_count: Option<u32>,
    #[serde(default)]
    pub pg_config: Groups,
}

/// Old versions wrote an object here, with no ranks.
#[derive(Default, Deserialize)]
#[serde(untagged)]
pub(super) enum Groups {
    List(Vec<GroupConfig>),
    #[default]
    Absent,
    Other(IgnoredAny),
}

#[derive(Deserialize)]
pub(super) struct GroupConfig {
    #[serde(default)]
    pub pg_name: Scalar,
    #[serde(default, deserialize_with = "null_as_default")]
    pub pg_desc: String,
    #[serde(default, deserialize_with = "null_as_default")]
    pub ranks: Vec<u32>,
}

#[derive(Deserialize)]
struct Device {
    name: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "an event, which is an object")]
pub(super) struct Event<'a> {
    #[serde(borrow, deserialize_with = "text_or_null")]
    pub ph: Cow<'a, str>,
    #[serde(borrow, deserialize_with = "text_or_null")]
    pub cat: Cow<'a, str>,
    #[serde(borrow, deserialize_with = "text_or_null")]
    pub name: Cow<'a, str>,
    pub tid: Scalar,
    /// In microseconds, as is `dur`.
    pub ts: Option<f64>,
    pub dur: Option<f64>,
    #[serde(deserialize_with = "null_as_default")]
    pub args: Args,
}

fn text_or_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Cow<'de, str>, D::Error> {
    #[derive(Default, Deserialize)]
    #[serde(transparent)]
    struct Borrowed<'a>(#[serde(borrow)] Cow<'a, str>);
    null_as_default(deserializer).map(|Borrowed(text)| text)
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Args {
    pub correlation: Option<i64>,
    #[serde(rename = "Collective name")]
    pub operation: Rare,
    #[serde(rename = "Process Group Name")]
    pub group: Rare,
    #[serde(rename = "Process Group Description")]
    pub description: Rare,
    /// A list, as text. A long one is cut short.
    #[serde(rename = "Process Group Ranks")]
    pub ranks: Rare,
    #[serde(rename = "Seq")]
    pub sequence: Rare,
    #[serde(rename = "In msg nelems")]
    pub elements: Rare,
    #[serde(rename = "Src Rank")]
    pub source: Rare,
    #[serde(rename = "Dst Rank")]
    pub destination: Rare,
}

/// A field that few events have. It is boxed, since every event is moved several times as it is parsed.
#[derive(Default, Deserialize)]
#[serde(transparent)]
pub(super) struct Rare(Option<Box<Scalar>>);

impl std::ops::Deref for Rare {
    type Target = Scalar;

    fn deref(&self) -> &Scalar {
        self.0.as_deref().unwrap_or(&Scalar::Absent)
    }
}

/// A field that some versions quote and others do not. Anything else is passed over.
#[derive(Default)]
pub(super) enum Scalar {
    #[default]
    Absent,
    Number(u64),
    Text(String),
}

impl Scalar {
    pub fn number(&self) -> Option<u64> {
        match self {
            Self::Absent => None,
            Self::Number(number) => Some(*number),
            Self::Text(text) => text.trim_start_matches("stream ").parse().ok(),
        }
    }

    pub fn text(&self) -> Option<String> {
        match self {
            Self::Absent => None,
            Self::Number(number) => Some(number.to_string()),
            Self::Text(text) => Some(text.clone()),
        }
    }
}

impl<'de> Deserialize<'de> for Scalar {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::Absent)
    }
}

impl<'de> Visitor<'de> for Scalar {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a number or a text")
    }

    fn visit_u64<E>(self, number: u64) -> Result<Self, E> {
        Ok(Self::Number(number))
    }

    fn visit_str<E>(self, text: &str) -> Result<Self, E> {
        Ok(Self::Text(text.into()))
    }

    fn visit_i64<E>(self, _: i64) -> Result<Self, E> {
        Ok(Self::Absent)
    }

    fn visit_f64<E>(self, _: f64) -> Result<Self, E> {
        Ok(Self::Absent)
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(Self::Absent)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Self, A::Error> {
        IgnoredAny.visit_seq(items).map(|_| Self::Absent)
    }
}

/// Reads a whole file, or the bare list of events that the format also allows.
pub(super) struct File<'a>(pub &'a mut dyn FnMut(&Event<'_>));

impl<'de> Visitor<'de> for File<'_> {
    type Value = Header;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a PyTorch profiler trace, which is an object with `traceEvents`")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, events: A) -> Result<Header, A::Error> {
        EventList(self.0).visit_seq(events).map(|has_events| Header { has_events, ..Header::default() })
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Header, A::Error> {
        let mut header = Header::default();
        while let Some(field) = fields.next_key::<String>()? {
            match field.as_str() {
                "traceEvents" => header.has_events = fields.next_value_seed(EventList(self.0))?,
                "distributedInfo" => header.distributed = fields.next_value::<Option<_>>()?.unwrap_or_default(),
                "host_name" => header.host = fields.next_value()?,
                "deviceProperties" => {
                    let devices: Option<Vec<Device>> = fields.next_value()?;
                    header.gpu = devices.into_iter().flatten().find_map(|device| device.name);
                }
                _ => drop(fields.next_value::<IgnoredAny>()?),
            }
        }
        Ok(header)
    }
}

/// Gives whether there is a list.
struct EventList<'a>(&'a mut dyn FnMut(&Event<'_>));

impl<'de> DeserializeSeed<'de> for EventList<'_> {
    type Value = bool;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<bool, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for EventList<'_> {
    type Value = bool;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of events")
    }

    fn visit_unit<E>(self) -> Result<bool, E> {
        Ok(false)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut events: A) -> Result<bool, A::Error> {
        while let Some(event) = &events.next_element()? {
            self.0(event);
        }
        Ok(true)
    }
}
