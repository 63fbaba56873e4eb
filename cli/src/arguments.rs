//! The command line.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};

/// Will it fit, and who holds the memory? Answers from a trace, with no GPU.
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
    /// Find the smallest card that a trace needs, and who holds memory at its peak
    Fit {
        #[command(flatten)]
        input: Input,
        #[command(flatten)]
        form: Form,
    },
    /// Write a self-contained page: memory over time, the address map, the largest holders
    Report {
        #[command(flatten)]
        input: Input,
        #[command(flatten)]
        card: Card,
        /// Where to write the page; "-" is standard output
        #[arg(short, long, value_name = "PAGE.html")]
        output: PathBuf,
    },
    /// Print the driver, the GPUs, what they support and the options in force
    Doctor {
        #[command(flatten)]
        form: Form,
    },
}

#[derive(Args)]
pub struct Input {
    /// A Weir or RMM log, or a PyTorch memory snapshot or profiler trace, gzipped or not; "-" is
    /// standard input
    pub file: PathBuf,
    /// Which of the file's GPUs to take [default: the busiest]
    #[arg(long, value_name = "N")]
    pub gpu: Option<u64>,
    /// Options of the pool, such as "backend=plain,limit=80%"
    #[arg(long, value_name = "KEY=VALUE,...")]
    options: Vec<String>,
}

impl Input {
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
