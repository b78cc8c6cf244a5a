//! Standard output for people. On a terminal it has a width, colour and a pager.

use std::env;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::process::{Child, Command, Stdio};

use console::{Style, truncate_str};

use crate::sys::trusted_path;

pub struct Screen {
    out: BufWriter<Box<dyn Write>>,
    pager: Option<Child>,
    width: Option<usize>,
    height: usize,
    lines_written: usize,
    has_colour: bool,
}

impl Screen {
    pub fn open(may_page: bool) -> Self {
        let is_terminal = io::stdout().is_terminal();
        let is_capable = is_terminal && env::var_os("TERM").is_some_and(|term| term != "dumb");
        let mut pager = (is_capable && may_page).then(start_pager).flatten();
        let out: Box<dyn Write> = match pager.as_mut().and_then(|pager| pager.stdin.take()) {
            Some(pipe) => Box::new(pipe),
            None => Box::new(io::stdout().lock()),
        };
        let size = rustix::termios::tcgetwinsize(io::stdout()).ok();
        Self {
            out: BufWriter::with_capacity(1 << 16, out),
            pager,
            width: size.map(|size| size.ws_col.into()).filter(|&width| width > 0),
            height: size.map(|size| size.ws_row.into()).filter(|&height| height > 0).unwrap_or(24),
            lines_written: 0,
            has_colour: is_capable && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()),
        }
    }

    /// `None` where lines may be of any length.
    pub fn width(&self) -> Option<usize> {
        self.width
    }

    /// Until what has been written fills the terminal.
    pub fn lines_left(&self) -> usize {
        self.height.saturating_sub(self.lines_written)
    }

    /// Writes one line, cut to the terminal's width.
    pub fn line(&mut self, text: &str, style: &Style) -> io::Result<()> {
        let text = text.trim_end();
        let text = self.width.map_or(text.into(), |width| truncate_str(text, width, "…"));
        self.lines_written += 1;
        writeln!(self.out, "{}", style.apply_to(text).force_styling(self.has_colour))
    }
}

/// For prose, which the terminal may wrap.
impl Write for Screen {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.out.write(bytes)?;
        self.lines_written += bstr::ByteSlice::find_iter(&bytes[..written], "\n").count();
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        // The pager waits for the end of its input.
        self.out = BufWriter::new(Box::new(io::sink()));
        if let Some(pager) = &mut self.pager {
            let _ = pager.wait();
        }
    }
}

fn start_pager() -> Option<Child> {
    // Under sudo, a pager that can start a shell would hand out root.
    let is_sudo = trusted_path::invoking_user().is_some();
    let mut pager = Command::new("less");
    match env::var_os("PAGER") {
        Some(chosen) if chosen.is_empty() || chosen == "cat" => return None,
        _ if is_sudo => drop(pager.env("LESSSECURE", "1")),
        Some(chosen) => {
            pager = Command::new("sh");
            pager.arg("-c").arg(chosen);
        }
        None => {}
    }
    // Quit if all fits or on Ctrl-C, pass colour on, and leave the text on the screen.
    pager.env("LESS", env::var_os("LESS").unwrap_or_else(|| "FKRX".into()));
    pager.stdin(Stdio::piped()).spawn().ok()
}

/// Writes one JSON document. A closed pipe stays an I/O error, so that it can be told.
pub fn print_json(value: &impl serde::Serialize) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    serde_json::to_writer(&mut out, value)?;
    writeln!(out)?;
    out.flush()
}
