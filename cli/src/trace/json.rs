//! Streams a JSON file, which is a profiler trace, a snapshot or a memory timeline.

use std::fmt;
use std::io::BufReader;
use std::marker::PhantomData;

use anyhow::{Result, anyhow, bail};
use serde::de::{
    self, Deserialize, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor,
};

use super::document::{Document, Id, OPAQUE};
use super::ledger::Ledger;
use super::limits::{HEADER_BYTES, MEMORY_BYTES};
use super::profiler::Recording;
use super::repair::Repaired;
use super::source::{Gauge, Source};
use super::timeline::Timeline;

pub enum Json {
    Profiler(Recording),
    Snapshot(Document),
    Timeline(Timeline),
}

pub fn recognises(start: &[u8]) -> bool {
    matches!(start.trim_ascii_start(), [b'{' | b'[', ..])
}

/// A list of lists.
fn is_timeline(start: &[u8]) -> bool {
    let signs = start.iter().filter(|byte| !byte.is_ascii_whitespace());
    signs.take(2).eq(b"[[")
}

pub fn parse(source: Source, ledger: &mut Ledger) -> Result<Json> {
    let (start, source) = source.peek(HEADER_BYTES)?;
    let gauge = source.gauge();
    let text = Repaired::new(source.replace_invalid_utf8().limit_entries("one entry"));
    let mut parser = serde_json::Deserializer::from_reader(BufReader::with_capacity(1 << 16, text));
    let mut found = None;
    let outcome = parser.deserialize_any(Root {
        gauge: &gauge,
        is_timeline: is_timeline(&start),
        found: &mut found,
    });
    match (outcome.and_then(|()| parser.end()), found) {
        (Ok(()), Some(json)) => Ok(json),
        (Ok(()), None) => bail!(
            "the JSON has neither the 'traceEvents' of a PyTorch profiler trace nor the \
             'segments' of a memory snapshot"
        ),
        // Names after the events, such as the file's own path, are written without escapes.
        (Err(error), Some(json @ Json::Profiler(_))) if !error.is_io() => {
            ledger.note(format!("ignored broken JSON after the events: {error}"));
            Ok(json)
        }
        (Err(error), _) if error.is_eof() => bail!("the JSON is cut off: {error}"),
        (Err(error), _) => Err(anyhow!("the JSON cannot be read: {error}")),
    }
}

struct Root<'a> {
    gauge: &'a Gauge,
    is_timeline: bool,
    found: &'a mut Option<Json>,
}

impl<'de> Visitor<'de> for Root<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a profiler trace or a memory snapshot")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, events: A) -> Result<(), A::Error> {
        *self.found = Some(match self.is_timeline {
            true => Json::Timeline(read_timeline(events, self.gauge)?),
            false => Json::Profiler(Events(self.gauge).visit_seq(events)?),
        });
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let mut document = Document::default();
        let mut fields = Vec::new();
        while let Some(key) = map.next_key::<String>()? {
            self.gauge.start_entry();
            match key.as_str() {
                "traceEvents" => {
                    *self.found = Some(Json::Profiler(map.next_value_seed(Events(self.gauge))?));
                }
                "segments" | "device_traces" | "allocator_settings" => {
                    fields.push(checked(document.add_text(key.as_bytes()))?);
                    fields.push(map.next_value_seed(Plain(&mut document, self.gauge))?);
                }
                _ => _ = map.next_value::<IgnoredAny>()?,
            }
        }
        if self.found.is_none() && !fields.is_empty() {
            document.root = checked(document.add_dict())?;
            checked(document.insert(document.root, &fields))?;
            *self.found = Some(Json::Snapshot(document));
        }
        Ok(())
    }
}

fn checked<T, E: de::Error>(outcome: Result<T>) -> Result<T, E> {
    outcome.map_err(|error| E::custom(format_args!("{error:#}")))
}

/// The first list is a raw event, or all the times. Only what follows tells which.
fn read_timeline<'de, A: SeqAccess<'de>>(
    mut lists: A,
    gauge: &Gauge,
) -> Result<Timeline, A::Error> {
    #[derive(serde::Deserialize)]
    #[serde(
        untagged,
        expecting = "a timeline has lists of four numbers, or rows of nine"
    )]
    enum Item {
        Number(i64),
        Row([i64; 9]),
    }
    let first: Vec<i64> = (lists.next_element_seed(Long(gauge, PhantomData))?).unwrap_or_default();
    let second: Vec<Item> =
        (lists.next_element_seed(Long(gauge, PhantomData))?).unwrap_or_default();
    let (mut numbers, mut rows) = (Vec::new(), Vec::new());
    for item in second {
        match item {
            Item::Number(number) => numbers.push(number),
            Item::Row(row) => rows.push(row),
        }
    }
    if !rows.is_empty() || first.is_empty() {
        return Ok(Timeline::Totals(first, rows));
    }
    let event = |numbers: Vec<i64>| {
        let wrong = |_| de::Error::custom("an event of a raw memory timeline has four numbers");
        <[i64; 4]>::try_from(numbers).map_err(wrong)
    };
    let known = [first, numbers].into_iter().filter(|it| !it.is_empty());
    let mut events = known.map(event).collect::<Result<Vec<_>, _>>()?;
    if events.len() == 2 {
        events.extend(Long::<[i64; 4]>(gauge, PhantomData).visit_seq(lists)?);
    }
    Ok(Timeline::Raw(events))
}

/// A list whose items are each an entry.
struct Long<'a, T>(&'a Gauge, PhantomData<T>);

impl<'de, T: Deserialize<'de>> DeserializeSeed<'de> for Long<'_, T> {
    type Value = Vec<T>;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<Vec<T>, D::Error> {
        parser.deserialize_seq(self)
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for Long<'_, T> {
    type Value = Vec<T>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a list of a memory timeline")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Vec<T>, A::Error> {
        let mut all = Vec::new();
        while let Some(item) = items.next_element()? {
            all.push(item);
            self.0.start_entry();
            if size_of_val(&all[..]) > MEMORY_BYTES / 4 {
                return Err(de::Error::custom(
                    "a list of the timeline is past the limit of 1 GiB",
                ));
            }
        }
        Ok(all)
    }
}

/// A profiler's events, one at a time.
struct Events<'a>(&'a Gauge);

impl<'de> DeserializeSeed<'de> for Events<'_> {
    type Value = Recording;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<Recording, D::Error> {
        parser.deserialize_seq(self)
    }
}

impl<'de> Visitor<'de> for Events<'_> {
    type Value = Recording;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a list of trace events")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut events: A) -> Result<Recording, A::Error> {
        let mut recording = Recording::default();
        while let Some(event) = events.next_element()? {
            checked(recording.add(&event))?;
            self.0.start_entry();
        }
        Ok(recording)
    }
}

/// Any value, into a document. serde_json limits the depth to 128.
struct Plain<'a>(&'a mut Document, &'a Gauge);

impl<'de> DeserializeSeed<'de> for Plain<'_> {
    type Value = Id;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<Id, D::Error> {
        self.1.start_entry();
        parser.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Plain<'_> {
    type Value = Id;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("any value")
    }

    fn visit_unit<E>(self) -> Result<Id, E> {
        Ok(OPAQUE)
    }

    fn visit_bool<E>(self, _: bool) -> Result<Id, E> {
        Ok(OPAQUE)
    }

    fn visit_i64<E>(self, _negative: i64) -> Result<Id, E> {
        Ok(OPAQUE)
    }

    fn visit_f64<E>(self, _: f64) -> Result<Id, E> {
        Ok(OPAQUE)
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Id, E> {
        checked(self.0.add_number(number))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Id, E> {
        checked(self.0.add_text(text.as_bytes()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Id, A::Error> {
        let list = checked(self.0.add_list())?;
        while let Some(item) = items.next_element_seed(Plain(self.0, self.1))? {
            checked(self.0.append(list, &[item]))?;
        }
        Ok(list)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Id, A::Error> {
        let dict = checked(self.0.add_dict())?;
        while let Some(key) = map.next_key_seed(Plain(self.0, self.1))? {
            let value = map.next_value_seed(Plain(self.0, self.1))?;
            checked(self.0.insert(dict, &[key, value]))?;
        }
        Ok(dict)
    }
}
