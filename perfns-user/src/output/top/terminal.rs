//! Takes over the terminal, and gives it back as it was.

use std::io::{self, IsTerminal, Write};

use anyhow::{Result, ensure};
use console::{Alignment, pad_str};
use crossterm::event::{self, Event, KeyCode, KeyModifiers};
use crossterm::style::{Attribute, Print, SetAttribute};
use crossterm::{cursor, execute, queue, terminal};
use tokio::sync::mpsc;

pub struct Terminal {
    inputs: mpsc::UnboundedReceiver<Input>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Input {
    Key(KeyCode),
    Redraw,
    /// Ctrl-C, or the terminal has gone.
    End,
}

/// Its text must be inert.
pub struct Line(pub String, pub Attribute);

impl Terminal {
    pub fn check() -> Result<()> {
        ensure!(
            io::stdin().is_terminal() && io::stdout().is_terminal(),
            "top needs a terminal: use `perfns-user dump`, or `record` and then `report`"
        );
        Ok(())
    }

    pub fn enter() -> Result<Self> {
        let (sender, inputs) = mpsc::unbounded_channel();
        // It exists from here on, so that an error below restores the terminal too.
        let entered = Self { inputs };
        // A panic's message would otherwise go to the screen that is about to vanish.
        let report_panic = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            leave();
            report_panic(panic);
        }));
        terminal::enable_raw_mode()?;
        execute!(io::stdout(), terminal::EnterAlternateScreen, cursor::Hide)?;
        std::thread::Builder::new().spawn(move || {
            while let Ok(event) = event::read() {
                let input = match event {
                    Event::Key(key) if key.modifiers.contains(KeyModifiers::CONTROL) => {
                        if key.code.is_char('c') { Input::End } else { Input::Redraw }
                    }
                    Event::Key(key) => Input::Key(key.code),
                    _ => Input::Redraw,
                };
                if sender.send(input).is_err() {
                    return;
                }
            }
        })?;
        Ok(entered)
    }

    pub async fn next_input(&mut self) -> Input {
        self.inputs.recv().await.unwrap_or(Input::End)
    }

    /// `lines` is told how many the screen has.
    pub fn draw(&mut self, lines: impl FnOnce(usize) -> Vec<Line>) -> io::Result<()> {
        let (width, height) = terminal::size().ok().filter(|size| size.0 > 0).unwrap_or((80, 24));
        let mut frame = Vec::new();
        let lines = lines(height.into());
        for (row, Line(text, attribute)) in (0..height).zip(lines) {
            // Some terminals scroll once the last cell has been written.
            let text = pad_str(&text, usize::from(width) - 1, Alignment::Left, Some("…"));
            queue!(frame, cursor::MoveTo(0, row), SetAttribute(attribute), Print(text))?;
            queue!(
                frame,
                SetAttribute(Attribute::Reset),
                terminal::Clear(terminal::ClearType::UntilNewLine)
            )?;
        }
        let mut out = io::stdout().lock();
        out.write_all(&frame).and_then(|()| out.flush())
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        leave();
    }
}

fn leave() {
    if terminal::is_raw_mode_enabled().unwrap_or(true) {
        let _ = execute!(io::stdout(), cursor::Show, terminal::LeaveAlternateScreen);
        let _ = terminal::disable_raw_mode();
    }
}
