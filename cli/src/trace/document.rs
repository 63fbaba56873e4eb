//! The plain data of a snapshot, in flat tables.
//!
//! A shared object is stored once, and nothing here recurses, so sharing, cycles and depth cost
//! no more than the bytes that spell them. Reading draws on a budget in proportion to those.

use std::cell::Cell;

use anyhow::{Context, Result, bail, ensure};

use super::limits::{FREE_VISITS, MEMORY_BYTES, VISITS_PER_VALUE};
use crate::words::size;

/// Equal ids are the same object.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Id(u32);

/// Whatever a snapshot's reader never looks into: None, booleans, fractions, negative numbers.
pub const OPAQUE: Id = Id(0);

#[derive(Clone, Copy)]
enum Node {
    Opaque,
    Number(u64),
    Text {
        start: u32,
        len: u32,
    },
    List(u32),
    /// Its items alternate between keys and values.
    Dict(u32),
}

pub struct Document {
    pub root: Id,
    nodes: Vec<Node>,
    containers: Vec<Vec<Id>>,
    text: Vec<u8>,
    /// At most `MEMORY_BYTES`, which also keeps every index within 32 bits.
    used_bytes: usize,
    visits_left: Cell<u64>,
}

impl Default for Document {
    fn default() -> Self {
        Self {
            root: OPAQUE,
            nodes: vec![Node::Opaque],
            containers: Vec::new(),
            text: Vec::new(),
            used_bytes: 0,
            visits_left: Cell::new(FREE_VISITS),
        }
    }
}

impl Document {
    pub fn charge(&mut self, bytes: usize) -> Result<()> {
        self.used_bytes = self.used_bytes.saturating_add(bytes);
        ensure!(
            self.used_bytes < MEMORY_BYTES,
            "the snapshot's contents are past the limit of {}",
            size(MEMORY_BYTES as u64)
        );
        Ok(())
    }

    pub fn add_number(&mut self, number: u64) -> Result<Id> {
        self.add(Node::Number(number))
    }

    pub fn add_text(&mut self, text: &[u8]) -> Result<Id> {
        self.charge(text.len())?;
        let start = self.text.len() as u32;
        self.text.extend_from_slice(text);
        self.add(Node::Text {
            start,
            len: text.len() as u32,
        })
    }

    pub fn add_list(&mut self) -> Result<Id> {
        self.add_container(Node::List)
    }

    pub fn add_dict(&mut self) -> Result<Id> {
        self.add_container(Node::Dict)
    }

    pub fn append(&mut self, list: Id, items: &[Id]) -> Result<()> {
        match self.node(list) {
            Node::List(index) => self.extend(index, items),
            _ => bail!("items are added to something that is not a list"),
        }
    }

    pub fn insert(&mut self, dict: Id, keys_and_values: &[Id]) -> Result<()> {
        ensure!(
            keys_and_values.len().is_multiple_of(2),
            "a key has no value"
        );
        match self.node(dict) {
            Node::Dict(index) => self.extend(index, keys_and_values),
            _ => bail!("keys are added to something that is not a dictionary"),
        }
    }

    pub fn value(&self, id: Id) -> Value<'_> {
        Value { document: self, id }
    }

    fn node(&self, id: Id) -> Node {
        self.nodes[id.0 as usize]
    }

    fn add(&mut self, node: Node) -> Result<Id> {
        self.charge(size_of::<Node>())?;
        self.nodes.push(node);
        Ok(Id(self.nodes.len() as u32 - 1))
    }

    fn add_container(&mut self, kind: fn(u32) -> Node) -> Result<Id> {
        self.charge(2 * size_of::<Vec<Id>>())?;
        self.containers.push(Vec::new());
        self.add(kind(self.containers.len() as u32 - 1))
    }

    fn extend(&mut self, index: u32, items: &[Id]) -> Result<()> {
        self.charge(size_of_val(items))?;
        *self.visits_left.get_mut() += VISITS_PER_VALUE * items.len() as u64;
        self.containers[index as usize].extend_from_slice(items);
        Ok(())
    }

    fn visit(&self, visits: usize) -> Result<()> {
        let left = self
            .visits_left
            .get()
            .checked_sub(visits as u64)
            .with_context(|| {
                format!("shared objects expand past the limit of {VISITS_PER_VALUE} times the file")
            })?;
        self.visits_left.set(left);
        Ok(())
    }
}

#[derive(Clone, Copy)]
pub struct Value<'a> {
    document: &'a Document,
    pub id: Id,
}

impl<'a> Value<'a> {
    pub fn is_list(self) -> bool {
        matches!(self.document.node(self.id), Node::List(_))
    }

    pub fn number(self) -> Option<u64> {
        match self.document.node(self.id) {
            Node::Number(number) => Some(number),
            _ => None,
        }
    }

    pub fn text(self) -> Option<&'a [u8]> {
        match self.document.node(self.id) {
            Node::Text { start, len } => {
                Some(&self.document.text[start as usize..][..len as usize])
            }
            _ => None,
        }
    }

    /// Pays for work that the caller is about to do on this value.
    pub fn visit(self, visits: usize) -> Result<()> {
        self.document.visit(visits)
    }

    /// None, or a key that is absent, is an empty list.
    pub fn items(self) -> Result<impl ExactSizeIterator<Item = Value<'a>> + use<'a>> {
        let items: &[Id] = match self.document.node(self.id) {
            Node::List(index) => &self.document.containers[index as usize],
            Node::Opaque => &[],
            _ => bail!("expected a list"),
        };
        self.visit(items.len())?;
        Ok(items.iter().map(move |&id| self.document.value(id)))
    }

    /// The values under `keys`, in one pass; opaque for those that are absent.
    pub fn fields<const N: usize>(self, keys: [&str; N]) -> Result<[Value<'a>; N]> {
        let Node::Dict(index) = self.document.node(self.id) else {
            bail!("expected a dictionary");
        };
        let items = &self.document.containers[index as usize];
        self.visit(items.len())?;
        let mut values = [self.document.value(OPAQUE); N];
        for pair in items.chunks_exact(2) {
            let key = self.document.value(pair[0]).text();
            if let Some(at) = keys
                .iter()
                .position(|wanted| Some(wanted.as_bytes()) == key)
            {
                values[at].id = pair[1];
            }
        }
        Ok(values)
    }
}
