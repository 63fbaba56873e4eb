//! The graphs and arenas that a log has named, until it has told of their ends.

use super::rows::{Action, Row};
use crate::Map;
use crate::Set;
use crate::cuda::graph;
use crate::space::{GraphName, Keepers, Space};

#[derive(Default)]
pub struct Ends {
    graphs: Map<u64, GraphName>,
    arenas: Set<u64>,
    /// Of graphs and of arenas, when they were last looked at.
    counts: (u64, u64),
}

impl Ends {
    #[inline]
    pub fn watch(&mut self, keepers: Keepers) {
        if let Some(graph) = keepers.graph {
            self.graphs.insert(graph.0, graph);
        }
        if let Some(arena) = keepers.arena {
            self.arenas.insert(arena);
        }
    }

    #[inline]
    pub fn have_news(&mut self, space: &Space) -> bool {
        let counts = (graph::ends(), space.ended_arenas());
        std::mem::replace(&mut self.counts, counts) != counts
    }

    #[cold]
    pub fn take(&mut self, space: &Space) -> Vec<Row<'static>> {
        let open: Set<_> = space.arena_numbers().collect();
        let graphs = (self.graphs).extract_if(|_, graph| !space.is_live_graph(*graph));
        let arenas = self.arenas.extract_if(|arena| !open.contains(arena));
        let ended = (graphs.map(|(_, graph)| (Some(graph), None)))
            .chain(arenas.map(|arena| (None, Some(arena))));
        let row = |(graph, arena)| Row {
            action: Action::End,
            keepers: Keepers { graph, arena },
            ..Row::default()
        };
        ended.map(row).collect()
    }
}
