//! What the user has chosen to see, and the lines that show it.

use std::rc::Rc;

use crossterm::event::KeyCode;
use crossterm::style::Attribute;

use super::terminal::{Input, Line};
use super::window::{Function, Load, Times, Window};
use crate::sys::time_text::rounded_duration;

const KEYS: &str = "↑↓ select  tab list  s sort  w waits  i idle  c callers  q quit";
const ALL: &str = "[all]";
const MAX_CALLERS: usize = 5;

type Column = (&'static str, fn(&Load) -> f64);
const COLUMNS: [Column; 5] = [
    ("Cores", |load| load.running),
    ("Blocked", |load| load.blocked),
    ("Run queue", |load| load.queued),
    ("Throttled", |load| load.throttled),
    ("Tasks", |load| load.tasks),
];

/// Rows change places all the time, so a choice is kept by name.
#[derive(Default)]
pub struct View {
    container: Option<Rc<str>>,
    function: Option<Function>,
    is_among_functions: bool,
    /// The place in [`COLUMNS`] that containers are sorted by.
    column: usize,
    sorts_with_callees: bool,
    shows_waits: bool,
    shows_idle: bool,
    shows_callers: bool,
    /// By how many rows the choice has yet to move.
    steps: isize,
}

impl View {
    /// Returns false if the user has had enough.
    pub fn take(&mut self, input: Input) -> bool {
        let Input::Key(key) = input else { return input != Input::End };
        match key {
            KeyCode::Char('q') | KeyCode::Esc => return false,
            KeyCode::Up | KeyCode::Char('k') => self.steps -= 1,
            KeyCode::Down | KeyCode::Char('j') => self.steps += 1,
            KeyCode::PageUp => self.steps -= 10,
            KeyCode::PageDown => self.steps += 10,
            KeyCode::Tab | KeyCode::BackTab => self.is_among_functions ^= true,
            KeyCode::Char('s') if self.is_among_functions => self.sorts_with_callees ^= true,
            KeyCode::Char('s') => self.column = (self.column + 1) % COLUMNS.len(),
            KeyCode::Char('w') => self.shows_waits ^= true,
            KeyCode::Char('i') => (self.shows_idle, self.shows_waits) = (!self.shows_idle, true),
            KeyCode::Char('c') | KeyCode::Enter => {
                (self.shows_callers, self.is_among_functions) = (!self.shows_callers, true)
            }
            _ => {}
        }
        true
    }

    /// As many as the screen has.
    pub fn lines(&mut self, window: &Window, lost: Option<&str>, height: usize) -> Vec<Line> {
        let mut title = match window.elapsed() {
            0 => "perfns top: sampling…".into(),
            time => format!("perfns top: means of the last {}", rounded_duration(time)),
        };
        title.extend(lost.map(|lost| format!(". Lost so far: {lost}")));
        let mut lines = vec![Line(title, Attribute::Bold), blank()];
        lines.extend(self.containers(window, (height / 3).max(2)));
        lines.push(blank());
        lines.extend(self.functions(window, height.saturating_sub(lines.len() + 2)));
        lines.resize_with(height.saturating_sub(1), blank);
        lines.push(Line(KEYS.into(), Attribute::Dim));
        lines
    }

    fn containers(&mut self, window: &Window, room: usize) -> Vec<Line> {
        let mut all = window.containers();
        // One that has gone quiet stays while it is chosen.
        self.container.iter().for_each(|chosen| _ = all.entry(chosen.clone()).or_default());
        let value = COLUMNS[self.column].1;
        all.sort_by(|a, of_a, b, of_b| value(of_b).total_cmp(&value(of_a)).then(a.cmp(b)));
        let totals =
            COLUMNS.map(|(_, value)| all.values().map(value).fold(0.0, |sum, it| sum + it));
        let each =
            all.iter().map(|(name, load)| (Some(name), COLUMNS.map(|(_, value)| value(load))));
        let rows = Vec::from_iter([(None, totals)].into_iter().chain(each));

        let place = rows.iter().position(|(name, _)| *name == self.container.as_ref());
        let place = self.moved(place, rows.len(), false);
        self.container = rows[place].0.cloned();
        let titles =
            (0..).zip(COLUMNS).map(|(index, (title, _))| marked(title, index == self.column));
        let heading =
            Line(format!("{}  Container", String::from_iter(titles)), Attribute::Underlined);
        let line = |(index, (name, values)): (usize, &(Option<&Rc<str>>, [f64; 5]))| {
            let cells = String::from_iter(values.iter().map(|value| format!("{value:11.2}")));
            let text = format!("{cells}  {}", name.map_or(ALL, |name| name));
            Line(text, self.highlight(index == place, false))
        };
        let shown = rows.iter().enumerate().skip((place + 1).saturating_sub(room)).take(room);
        [heading].into_iter().chain(shown.map(line)).collect()
    }

    fn functions(&mut self, window: &Window, room: usize) -> Vec<Line> {
        let mut all = window.functions(self.container.as_deref());
        let value =
            |times: &Times| if self.sorts_with_callees { times.with_callees } else { times.own };
        let idle_threads =
            all.iter().filter(|(it, _)| it.is_idle && !it.is_task).map(|(_, it)| it.own);
        let idle_threads = idle_threads.fold(0.0, |sum, threads| sum + threads);
        all.retain(|it, times| {
            it.state.is_some() == self.shows_waits
                && (self.shows_idle || !it.is_idle)
                && value(times) > 0.0
        });
        all.sort_by(|a, of_a, b, of_b| {
            value(of_b).total_cmp(&value(of_a)).then(a.name.cmp(&b.name))
        });

        let place = self.function.as_ref().and_then(|chosen| all.get_index_of(chosen));
        let place = self.moved(place, all.len(), true);
        let chosen = all.get_index(place).filter(|_| self.is_among_functions);
        self.function = chosen.map(|(function, _)| function.clone());
        let callers = chosen.filter(|_| self.shows_callers).map(|(_, times)| callers(times));
        let mut callers = callers.unwrap_or_default();
        let idle = (self.shows_waits && !self.shows_idle)
            .then(|| Line(format!("{idle_threads:11.2}  idle threads: press i"), Attribute::Dim));
        let room = room.saturating_sub(callers.len() + usize::from(idle.is_some())).max(1);

        let [own, total] = [("Self", false), ("Total", true)]
            .map(|(it, is)| marked(it, is == self.sorts_with_callees));
        let rest = if self.shows_waits {
            "For             Waiting threads and tasks"
        } else {
            "Running, in cores"
        };
        let mut lines = vec![Line(format!("{own}{total}  {rest}"), Attribute::Underlined)];
        let shown = all.iter().enumerate().skip((place + 1).saturating_sub(room)).take(room);
        for (index, (Function { name, state, is_task, .. }, times)) in shown {
            let state =
                state.map(|state| format!("{state}{}", if *is_task { ", task" } else { "" }));
            let state = state.map(|state| format!("{state:16}")).unwrap_or_default();
            let text = format!("{:11.2}{:11.2}  {state}{name}", times.own, times.with_callees);
            lines.push(Line(text, self.highlight(index == place && self.is_among_functions, true)));
            if index == place {
                lines.append(&mut callers);
            }
        }
        lines.extend(idle);
        lines
    }

    /// The chosen row of a list, after the keys that were meant for that list.
    fn moved(&mut self, place: Option<usize>, len: usize, is_of_functions: bool) -> usize {
        let is_for_it = is_of_functions == self.is_among_functions;
        let steps = if is_for_it { std::mem::take(&mut self.steps) } else { 0 };
        place.unwrap_or(0).saturating_add_signed(steps).min(len.saturating_sub(1))
    }

    fn highlight(&self, is_chosen: bool, is_of_functions: bool) -> Attribute {
        match (is_chosen, is_of_functions == self.is_among_functions) {
            (true, true) => Attribute::Reverse,
            (true, false) => Attribute::Bold,
            (false, _) => Attribute::Reset,
        }
    }
}

fn callers(times: &Times) -> Vec<Line> {
    let mut all = Vec::from_iter(&times.callers);
    all.sort_by(|a, b| b.1.total_cmp(a.1));
    let line = |(name, time): (&Rc<str>, &f64)| {
        Line(format!("{:21.0}%  ← {name}", 100.0 * time / times.with_callees), Attribute::Dim)
    };
    all.into_iter().take(MAX_CALLERS).map(line).collect()
}

/// A column's title, with a mark if the list is sorted by it.
fn marked(title: &str, is_sorted: bool) -> String {
    format!("{:>11}", if is_sorted { format!("▾{title}") } else { title.into() })
}

fn blank() -> Line {
    Line(String::new(), Attribute::Reset)
}
