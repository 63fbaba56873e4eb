//! Reads the plain data of a pickle, protocols 2 to 5. Nothing here can import, call or build.
//!
//! serde-pickle copies a shared object at each use, while it parses, and recurses through nested
//! ones: a few dozen bytes exhaust memory or the stack before a caller can apply any limit.

use std::io::{self, BufRead, BufReader, ErrorKind, Read};

use anyhow::{Context, Result, anyhow, bail, ensure};
use foldhash::HashMap;

use super::document::{Document, Id, OPAQUE};
use super::limits::{ENTRY_BYTES, PICKLE_DEPTH, PICKLE_STACK};
use crate::words::{MIB, number, quote};

/// By their names in Python's `pickletools`.
mod opcode {
    pub const MARK: u8 = b'(';
    pub const EMPTY_TUPLE: u8 = b')';
    pub const STOP: u8 = b'.';
    pub const POP: u8 = b'0';
    pub const POP_MARK: u8 = b'1';
    pub const DUP: u8 = b'2';
    pub const BINBYTES: u8 = b'B';
    pub const SHORT_BINBYTES: u8 = b'C';
    pub const BINFLOAT: u8 = b'G';
    pub const BININT: u8 = b'J';
    pub const BININT1: u8 = b'K';
    pub const BININT2: u8 = b'M';
    pub const NONE: u8 = b'N';
    pub const BINSTRING: u8 = b'T';
    pub const SHORT_BINSTRING: u8 = b'U';
    pub const BINUNICODE: u8 = b'X';
    pub const EMPTY_LIST: u8 = b']';
    pub const APPEND: u8 = b'a';
    pub const GLOBAL: u8 = b'c';
    pub const DICT: u8 = b'd';
    pub const APPENDS: u8 = b'e';
    pub const BINGET: u8 = b'h';
    pub const INST: u8 = b'i';
    pub const LONG_BINGET: u8 = b'j';
    pub const LIST: u8 = b'l';
    pub const BINPUT: u8 = b'q';
    pub const LONG_BINPUT: u8 = b'r';
    pub const SETITEM: u8 = b's';
    pub const TUPLE: u8 = b't';
    pub const SETITEMS: u8 = b'u';
    pub const EMPTY_DICT: u8 = b'}';
    pub const PROTO: u8 = 0x80;
    pub const TUPLE1: u8 = 0x85;
    pub const TUPLE3: u8 = 0x87;
    pub const NEWTRUE: u8 = 0x88;
    pub const NEWFALSE: u8 = 0x89;
    pub const LONG1: u8 = 0x8a;
    pub const LONG4: u8 = 0x8b;
    pub const SHORT_BINUNICODE: u8 = 0x8c;
    pub const BINUNICODE8: u8 = 0x8d;
    pub const BINBYTES8: u8 = 0x8e;
    pub const EMPTY_SET: u8 = 0x8f;
    pub const ADDITEMS: u8 = 0x90;
    pub const FROZENSET: u8 = 0x91;
    pub const STACK_GLOBAL: u8 = 0x93;
    pub const MEMOIZE: u8 = 0x94;
    pub const FRAME: u8 = 0x95;
    pub const BYTEARRAY8: u8 = 0x96;
}

pub fn recognises(start: &[u8]) -> bool {
    matches!(start, [opcode::PROTO, 2..=5, ..])
}

pub fn parse(source: impl Read) -> Result<Document> {
    let mut parser = Parser {
        reader: BufReader::with_capacity(1 << 16, source),
        offset: 0,
        document: Document::default(),
        stack: Vec::new(),
        marks: Vec::new(),
        memo: HashMap::default(),
        bytes: Vec::new(),
    };
    loop {
        let offset = parser.offset;
        if !parser
            .step()
            .with_context(|| format!("byte {offset} of the pickle"))?
        {
            // Reading on to the end makes gzip check its sum.
            io::copy(&mut parser.reader.take(MIB), &mut io::sink())?;
            return Ok(parser.document);
        }
    }
}

struct Parser<R> {
    reader: BufReader<R>,
    offset: u64,
    document: Document,
    stack: Vec<Id>,
    /// Heights of the stack, in rising order and never above it.
    marks: Vec<usize>,
    memo: HashMap<u32, Id>,
    /// The latest string's bytes.
    bytes: Vec<u8>,
}

impl<R: Read> Parser<R> {
    /// Follows one instruction. Returns false after the last.
    fn step(&mut self) -> Result<bool> {
        use opcode::*;
        let code = self.unsigned::<1>()? as u8;
        match code {
            PROTO => _ = self.unsigned::<1>()?,
            FRAME => _ = self.unsigned::<8>()?,
            STOP => {
                self.document.root = self.top()?;
                return Ok(false);
            }
            MARK => {
                ensure!(
                    self.marks.len() < PICKLE_DEPTH,
                    "nesting is past the limit of {PICKLE_DEPTH} levels"
                );
                self.marks.push(self.stack.len());
            }
            POP | POP_MARK => {
                let start = if code == POP {
                    self.last(1)?
                } else {
                    self.pop_mark()?
                };
                self.stack.truncate(start);
            }
            MEMOIZE => self.remember(self.memo.len() as u64)?,
            BINPUT => self.unsigned::<1>().and_then(|key| self.remember(key))?,
            LONG_BINPUT => self.unsigned::<4>().and_then(|key| self.remember(key))?,
            APPEND => self
                .last(1)
                .and_then(|start| self.fill(start, Document::append))?,
            SETITEM => self
                .last(2)
                .and_then(|start| self.fill(start, Document::insert))?,
            APPENDS | ADDITEMS => self
                .pop_mark()
                .and_then(|at| self.fill(at, Document::append))?,
            SETITEMS => self
                .pop_mark()
                .and_then(|start| self.fill(start, Document::insert))?,
            _ => {
                let value = self.value(code)?;
                ensure!(
                    self.stack.len() < PICKLE_STACK,
                    "past the limit of {} values outside any container",
                    number(PICKLE_STACK as u64)
                );
                self.stack.push(value);
            }
        }
        Ok(true)
    }

    fn value(&mut self, code: u8) -> Result<Id> {
        use opcode::*;
        match code {
            NONE | NEWTRUE | NEWFALSE => Ok(OPAQUE),
            BINFLOAT => self.unsigned::<8>().map(|_| OPAQUE),
            BININT1 => self
                .unsigned::<1>()
                .and_then(|value| self.document.add_number(value)),
            BININT2 => self
                .unsigned::<2>()
                .and_then(|value| self.document.add_number(value)),
            BININT => self.integer(4),
            LONG1 => self.unsigned::<1>().and_then(|len| self.integer(len)),
            LONG4 => self.unsigned::<4>().and_then(|len| self.integer(len)),
            SHORT_BINUNICODE | SHORT_BINBYTES | SHORT_BINSTRING => self.text::<1>(),
            BINUNICODE | BINBYTES | BINSTRING => self.text::<4>(),
            BINUNICODE8 | BINBYTES8 | BYTEARRAY8 => self.text::<8>(),
            EMPTY_LIST | EMPTY_TUPLE | EMPTY_SET => self.document.add_list(),
            EMPTY_DICT => self.document.add_dict(),
            TUPLE1..=TUPLE3 => {
                let start = self.last(usize::from(code - TUPLE1) + 1)?;
                self.collect(start, Document::add_list, Document::append)
            }
            TUPLE | LIST | FROZENSET => {
                let start = self.pop_mark()?;
                self.collect(start, Document::add_list, Document::append)
            }
            DICT => {
                let start = self.pop_mark()?;
                self.collect(start, Document::add_dict, Document::insert)
            }
            DUP => self.top(),
            BINGET => self.unsigned::<1>().and_then(|key| self.recall(key)),
            LONG_BINGET => self.unsigned::<4>().and_then(|key| self.recall(key)),
            GLOBAL | INST | STACK_GLOBAL => bail!(
                "it names the Python object {}, but a memory snapshot holds only plain data; \
                 nothing was run",
                quote(&self.global_name(code)?)
            ),
            _ => bail!("instruction {code:#04x} is not one that spells plain data"),
        }
    }

    fn unsigned<const BYTES: usize>(&mut self) -> Result<u64> {
        let mut bytes = [0; 8];
        self.reader
            .read_exact(&mut bytes[..BYTES])
            .map_err(explain)?;
        self.offset += BYTES as u64;
        Ok(u64::from_le_bytes(bytes))
    }

    fn read_bytes(&mut self, len: u64) -> Result<()> {
        ensure!(
            len <= ENTRY_BYTES,
            "a value of {} bytes is past the limit of {} MiB",
            number(len),
            ENTRY_BYTES / MIB
        );
        self.bytes.resize(len as usize, 0);
        self.offset += len;
        self.reader.read_exact(&mut self.bytes).map_err(explain)
    }

    /// Two's complement, least significant byte first.
    fn integer(&mut self, len: u64) -> Result<Id> {
        self.read_bytes(len)?;
        let is_negative = self.bytes.last().is_some_and(|&byte| byte >= 0x80);
        let value = (self.bytes.iter().rev()).try_fold(0u64, |value, &byte| {
            Some(value.checked_mul(256)? + u64::from(byte))
        });
        match value {
            Some(value) if !is_negative => self.document.add_number(value),
            _ => Ok(OPAQUE),
        }
    }

    fn text<const LEN_BYTES: usize>(&mut self) -> Result<Id> {
        let len = self.unsigned::<LEN_BYTES>()?;
        self.read_bytes(len)?;
        self.document.add_text(&self.bytes)
    }

    fn global_name(&mut self, code: u8) -> Result<Vec<u8>> {
        let parts: Vec<Vec<u8>> = if code == opcode::STACK_GLOBAL {
            let text = |&id| self.document.value(id).text().unwrap_or_default().to_vec();
            self.stack[self.last(2)?..].iter().map(text).collect()
        } else {
            self.reader
                .by_ref()
                .take(256)
                .split(b'\n')
                .take(2)
                .collect::<io::Result<_>>()?
        };
        Ok(parts.join(&b'.'))
    }

    /// Where the last `count` values start.
    fn last(&self, count: usize) -> Result<usize> {
        let floor = self.marks.last().copied().unwrap_or(0);
        let start = self
            .stack
            .len()
            .checked_sub(count)
            .filter(|&start| start >= floor);
        start.context("an instruction lacks the values that it works on")
    }

    fn top(&self) -> Result<Id> {
        Ok(self.stack[self.last(1)?])
    }

    fn pop_mark(&mut self) -> Result<usize> {
        self.marks
            .pop()
            .context("a container ends that never began")
    }

    fn remember(&mut self, key: u64) -> Result<()> {
        self.document.charge(2 * size_of::<(u32, Id)>())?;
        self.memo.insert(key as u32, self.top()?);
        Ok(())
    }

    fn recall(&self, key: u64) -> Result<Id> {
        let id = self.memo.get(&(key as u32)).copied();
        id.with_context(|| format!("shared object {key} was never defined"))
    }

    /// Moves the values from `start` on into the container just beneath them.
    fn fill(&mut self, start: usize, put: Put) -> Result<()> {
        let container = self.stack[self.last(self.stack.len() - start + 1)?];
        put(&mut self.document, container, &self.stack[start..])?;
        self.stack.truncate(start);
        Ok(())
    }

    /// Moves the values from `start` on into a new container.
    fn collect(&mut self, start: usize, add: Add, put: Put) -> Result<Id> {
        let container = add(&mut self.document)?;
        put(&mut self.document, container, &self.stack[start..])?;
        self.stack.truncate(start);
        Ok(container)
    }
}

type Add = fn(&mut Document) -> Result<Id>;
type Put = fn(&mut Document, Id, &[Id]) -> Result<()>;

fn explain(error: io::Error) -> anyhow::Error {
    match error.kind() {
        ErrorKind::UnexpectedEof => anyhow!("the file is cut off, and a snapshot must be whole"),
        _ => error.into(),
    }
}
