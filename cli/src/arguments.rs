//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};

/// Will it fit, and who holds the memory? Answers from a trace, with no GPU, or from a program.
#[derive(Parser)]
#[command(name = "weir", version)]
#[command(after_help = "Exit status: 0 it fits, 1 it does not fit, 2 an error.")]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Play a trace on a virtual GPU and print its peaks, or why it does not fit
    Replay {
        #[command(flatten)]
        input: Input,
        #[command(flatten)]
        card: Card,
        #[command(flatten)]
        form: Form,
    },
    /// Find the smallest card that a trace needs or, from two traces, the largest batch
    Fit {
        #[command(flatten)]
        input: Input,
        /// A run of the same program at another batch size
        #[arg(requires = "batch")]
        second: Option<PathBuf>,
        #[command(flatten)]
        batches: Batches,
        /// The card that the batch must fit, such as 24GiB
        #[arg(long, value_name = "SIZE", value_parser = one_size, requires = "batch")]
        capacity: Option<String>,
        #[command(flatten)]
        form: Form,
    },
    /// Find the holders that grow from step to step, and when the card will be full
    Leaks {
        /// A log, or PyTorch's snapshot, profiler trace or memory timeline; "-" is standard input
        file: PathBuf,
        #[command(flatten)]
        gpu: Gpu,
        /// The card, such as 24GiB [default: the one in the log]
        #[arg(long, value_name = "SIZE", value_parser = one_size)]
        capacity: Option<String>,
        #[command(flatten)]
        form: Form,
    },
    /// Say what changed at the peak between two traces, by holder
    Diff {
        before: PathBuf,
        after: PathBuf,
        #[command(flatten)]
        gpu: Gpu,
        #[command(flatten)]
        form: Form,
    },
    /// Write a self-contained page: memory by holder over time, the address map, leaks
    Report {
        #[command(flatten)]
        input: Input,
        /// A later run. The page is then about it, and says what has changed
        second: Option<PathBuf>,
        #[command(flatten)]
        batches: Batches,
        #[command(flatten)]
        card: Card,
        /// Where to write the page; "-" is standard output
        #[arg(short, long, value_name = "PAGE.html")]
        output: PathBuf,
    },
    /// Limit and explain a CUDA program's memory, with no change to it (not yet tried on a GPU)
    #[command(
        after_help = "So far this has run only on a simulated driver, not on a GPU.
Exit status: the program's; 125 Weir could not start it, 126 it cannot be run, 127 it was not found."
    )]
    Run(Launch),
    /// Show who holds what of a budget
    Top(Top),
    /// Print the driver, the GPUs, what they support and the options in force
    Doctor {
        #[command(flatten)]
        form: Form,
    },
}

#[derive(Args)]
pub struct Launch {
    /// The most that each process may hold on each GPU, such as 8GiB or 50%
    #[arg(long, value_name = "SIZE")]
    pub limit: Option<String>,
    /// Share SIZE of each GPU with every process that names this file
    #[arg(long, value_name = "PATH:SIZE")]
    pub budget: Option<String>,
    /// Write logs for `weir replay` there, one for each process and GPU
    #[arg(long, value_name = "DIR")]
    pub log: Option<PathBuf>,
    /// Time every kernel, and print the table at the end; needs CUPTI
    #[arg(long)]
    pub kernels: bool,
    /// Serve cudaMalloc from a pool; cudaIpcGetMemHandle then fails
    #[arg(long)]
    pub pool: bool,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

#[derive(Args)]
pub struct Top {
    /// The budget's file [default: that of $WEIR_BUDGET]
    #[arg(value_name = "PATH")]
    pub budget: Option<PathBuf>,
    /// Print the table once, as when the output is not a terminal
    #[arg(long, conflicts_with = "json")]
    pub plain: bool,
    /// Print JSON once
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Input {
    /// A Weir or RMM log, or PyTorch's snapshot, profiler trace or memory timeline, gzipped or
    /// not; "-" is standard input
    pub file: PathBuf,
    #[command(flatten)]
    pub gpu: Gpu,
    /// Options of the pool, such as "backend=plain,limit=80%"
    #[arg(long, value_name = "KEY=VALUE,...")]
    options: Vec<String>,
}

impl Input {
    pub fn has_options(&self) -> bool {
        !self.options.is_empty()
    }

    /// Of a repeated key the last wins, so `capacity` overrides one among the options.
    pub fn pool_options(&self, capacity: Option<&str>) -> String {
        let capacity = capacity.map(|size| format!("capacity={size}"));
        let options: Vec<&str> = self
            .options
            .iter()
            .chain(&capacity)
            .map(String::as_str)
            .collect();
        options.join(",")
    }
}

#[derive(Args)]
pub struct Gpu {
    /// Which of the file's GPUs to take [default: the busiest]
    #[arg(long = "gpu", value_name = "N")]
    pub number: Option<u64>,
}

#[derive(Args)]
pub struct Batches {
    /// The batch sizes of the two runs, such as 4,8
    #[arg(long, value_name = "A,B", value_parser = two_sizes, requires_all = ["second", "capacity"])]
    pub batch: Option<[u64; 2]>,
}

fn two_sizes(text: &str) -> Result<[u64; 2], &'static str> {
    let size = |text: &str| {
        text.trim()
            .parse()
            .ok()
            .filter(|size| (1..1 << 30).contains(size))
    };
    let sizes = text
        .split_once(',')
        .and_then(|(a, b)| Some([size(a)?, size(b)?]));
    sizes
        .filter(|[a, b]| a != b)
        .ok_or("give two different sizes from 1 up, one for each file, as in 4,8")
}

#[derive(Args)]
pub struct Card {
    /// The size of the virtual GPU, such as 24GiB [default: 1TiB]
    #[arg(long, value_name = "SIZE", value_parser = one_size)]
    pub capacity: Option<String>,
}

/// The library reads the size, as one of a list of options, which a comma would split.
fn one_size(text: &str) -> Result<String, &'static str> {
    if text.contains(',') {
        return Err("write the size without a comma, as in 1.5GiB or 8000MB");
    }
    Ok(text.into())
}

#[derive(Args)]
pub struct Form {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}
