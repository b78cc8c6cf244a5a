//! `export`: writes a recording for another tool.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};

use super::input_flags::InputFlags;
use crate::output::{perf_export, pprof};
use crate::output_file::OutputFile;

/// Write a recording as a flame graph, or for pprof, the Firefox Profiler or stock perf
#[derive(Args)]
pub struct Export {
    /// The format [default: by the extension of -o]
    #[arg(short, long)]
    format: Option<Format>,
    /// The file to write, or - for standard output
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    input: InputFlags,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    /// For `go tool pprof` (.pprof, .pb.gz)
    Pprof,
    /// For stock perf, with a folder FILE.files (.data)
    Perf,
}

impl Format {
    fn of_file(path: &Path) -> Option<Self> {
        let endings = [(".pprof", Self::Pprof), (".pb.gz", Self::Pprof), (".data", Self::Perf)];
        let name = path.to_string_lossy().to_lowercase();
        endings.into_iter().find(|(ending, _)| name.ends_with(ending)).map(|(_, format)| format)
    }
}

impl Export {
    pub fn run(self) -> Result<()> {
        let Self { output, input, .. } = &self;
        let format = self.format.or_else(|| Format::of_file(output));
        let format = format.with_context(|| format!("the name {} does not tell the format: give --format flamegraph, folded, pprof, firefox or perf", output.display()))?;
        ensure_distinct(&input.input, output)?;
        let mut replay = input.open(format == Format::Pprof)?;
        match format {
            Format::Pprof => write_to(output, |out| pprof::write(&mut replay, out)),
            Format::Perf => {
                ensure!(output != "-", "an export for perf has a folder beside it: give -o a file");
                perf_export::write(&mut replay, output)
            }
        }
    }
}

pub fn ensure_distinct(recording: &Path, output: &Path) -> Result<()> {
    let real = |path: &Path| path.canonicalize().or_else(|_| std::path::absolute(path)).ok();
    ensure!(
        output == "-" || real(recording) != real(output),
        "{} is the recording itself: choose another name",
        output.display()
    );
    Ok(())
}

/// Writes the file, which appears only if all went well, or standard output for `-`.
pub fn write_to(path: &Path, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let buffered = |out: &mut dyn Write| {
        let mut out = BufWriter::with_capacity(1 << 16, out);
        write(&mut out)?;
        anyhow::Ok(out.flush()?)
    };
    if path == "-" {
        return buffered(&mut io::stdout().lock());
    }
    let (mut output, mut file) = OutputFile::create(path)?;
    buffered(&mut file).with_context(|| format!("cannot write {}", path.display()))?;
    output.publish(false)
}
