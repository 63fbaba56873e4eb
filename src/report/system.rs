//! What this machine offers Weir, and the options in force.

use std::fmt::Write;

use serde_json::{Map, Value, json};

use crate::error::Result;
use crate::text::{Bytes, printable};

pub struct Card {
    pub name: String,
    pub bytes: u64,
    pub can_map: bool,
    pub is_integrated: bool,
    pub has_all_as_peers: bool,
}

pub struct System {
    /// Major and minor of the newest CUDA that the driver supports.
    pub driver: Result<(u32, u32)>,
    pub cards: Vec<Card>,
    /// Whether it survives being lent no buffer.
    pub cupti: Result<bool>,
    pub is_wsl: bool,
    pub host_bytes: u64,
    /// With the environment applied, as they would be typed.
    pub pool_options: Result<String>,
    pub profiler_options: Result<String>,
    /// The variables that Weir reads.
    pub environment: Vec<(&'static str, Option<Vec<u8>>)>,
}

const VERSION: &str = env!("CARGO_PKG_VERSION");

impl System {
    fn driver_version(&self) -> Result<String> {
        self.driver
            .clone()
            .map(|(major, minor)| format!("{major}.{minor}"))
    }

    /// What is unusual here, by its key and its label, and what Weir does about it.
    fn quirks(&self) -> impl Iterator<Item = (&'static str, &'static str, &'static str)> {
        let any = |test: fn(&Card) -> bool| self.cards.iter().any(test);
        let all = [
            (
                self.is_wsl && !self.cards.is_empty(),
                ("wsl", "WSL2"),
                "a new pool tries one page, and gives up RDMA or mapping if that is refused; \
                 \"device not ready\" counts as a full card",
            ),
            (
                any(|card| card.is_integrated),
                ("unified_memory", "Unified memory"),
                "the page cache counts as free, less a margin for the system",
            ),
            (
                any(|card| !card.has_all_as_peers),
                ("no_peers", "Some GPUs are no peers"),
                "pools that CuPy uses, or with peers=copy, are plain, so that copies work",
            ),
            (
                self.cards.len() > 1,
                ("nccl", "NCCL under graphs"),
                "it can register only pages made with export=on, so the Python plug-ins default \
                 $NCCL_GRAPH_REGISTER to 0",
            ),
            (
                matches!(self.cupti, Ok(false)),
                ("old_cupti", "CUPTI before 12.9"),
                "it crashes if it is lent no buffer, so in a flood of kernels tracing pauses",
            ),
        ];
        let found = all.into_iter().filter(|quirk| quirk.0);
        found.map(|(_, (key, label), response)| (key, label, response))
    }

    pub fn text(&self) -> String {
        let mut out = String::new();
        let mut line = |label: &str, value: Result<String>| {
            let value = value.unwrap_or_else(|error| format!("unusable: {error}"));
            let _ = writeln!(out, "{label:<23}{value}");
        };
        line("Weir", Ok(VERSION.into()));
        line(
            "Driver",
            self.driver_version()
                .map(|version| format!("CUDA {version}")),
        );
        line("GPUs", Ok(self.cards.len().to_string()));
        for (ordinal, card) in self.cards.iter().enumerate() {
            let (name, bytes, can_map) = (&card.name, &card.bytes, &card.can_map);
            let mapping = if *can_map {
                "virtual memory"
            } else {
                "no virtual memory (backend=plain)"
            };
            line(
                &format!("  cuda:{ordinal}"),
                Ok(format!("{name}, {}, {mapping}", Bytes(*bytes))),
            );
        }
        line(
            "CUPTI (kernels=on)",
            self.cupti.clone().map(|_| "found".into()),
        );
        for (_, machine, response) in self.quirks() {
            line(machine, Ok(response.into()));
        }
        line("Host memory", Ok(Bytes(self.host_bytes).to_string()));
        line("Options of cuda pools", self.pool_options.clone());
        line("Options of profilers", self.profiler_options.clone());
        for (name, value) in &self.environment {
            line(
                name,
                Ok(value.as_deref().map_or("not set".into(), printable)),
            );
        }
        out
    }

    pub fn json(&self) -> String {
        let either = |key: &str, result: Result<Value>| match result {
            Ok(value) => json!({key: value, "error": null}),
            Err(error) => json!({key: null, "error": error.to_string()}),
        };
        let card = |card: &Card| json!({"name": card.name, "bytes": card.bytes, "virtual_memory": card.can_map});
        let variable = |(name, value): &(&str, Option<Vec<u8>>)| {
            (
                name.to_string(),
                json!(value.as_deref().map(super::names::text)),
            )
        };
        let report = json!({
            "version": VERSION,
            "driver": either("cuda_version", self.driver_version().map(Value::from)),
            "gpus": self.cards.iter().map(card).collect::<Value>(),
            "cupti": either("found", self.cupti.clone().map(|_| true.into())),
            "quirks": self.quirks().map(|(key, _, text)| (key.into(), text.into())).collect::<Map<_, _>>(),
            "host_bytes": self.host_bytes,
            "pool": either("options", self.pool_options.clone().map(Value::from)),
            "profiler": either("options", self.profiler_options.clone().map(Value::from)),
            "environment": self.environment.iter().map(variable).collect::<Map<_, _>>(),
        });
        format!("{report:#}\n")
    }
}
