//! A report in the style of `perf report --stdio`.

use std::io::{self, Write};

use console::Style;

use super::limits::Limit;
use super::memory::ContainerMemory;
use super::rows::Row;
use super::sections::{ContainerShare, Section};
use super::times::MAX_CONTAINERS;
use super::{Report, call_graph, idleness, releasers, times};
use crate::output::screen::Screen;
use crate::output::table::Table;
use crate::profile::memory::size;
use crate::profile::{Key, names};

const HOW_TO_RANK: &str = "Choose with --wait or --waits-for, and rank with --sort waits_for, thread or symbol. --native shows the kernel's frames.";
const HOW_TO_SEE_MEMORY: &str = "To see which stacks took the memory, record with --memory, or with --allocations for who holds it.";
const HOW_TO_SEE_WAITS: &str = "To see where threads waited, and why, record with --off-cpu.";

impl Report {
    pub fn write(&self, screen: &mut Screen) -> io::Result<()> {
        if !self.times.is_empty() {
            times::write(screen, &self.times)?;
            self.write_findings(screen)?;
            writeln!(screen, "# {HOW_TO_RANK}\n")?;
        }
        // Whoever has recorded waits or memory has come for them.
        let (waits, others): (Vec<_>, Vec<_>) =
            self.events.iter().partition(|section| section.measure.is_amount());
        for (index, section) in waits.into_iter().chain(others).enumerate() {
            let Section { event, weight, .. } = section;
            writeln!(screen, "# Samples: {} of event '{event}'", weight.samples)?;
            writeln!(screen, "# Event count (approx.): {}", weight.period)?;
            if self.idle_samples > 0
                && self.events.first().is_some_and(|first| first.event == *event)
            {
                writeln!(screen, "# Left out: {} samples of idle CPUs", self.idle_samples)?;
            }
            if weight.samples > 0 && self.times.is_empty() {
                writeln!(screen, "#")?;
                write_containers(screen, &section.containers)?;
            }
            if index == 0 && self.times.is_empty() {
                self.write_findings(screen)?;
            }
            if !section.rows.is_empty() {
                writeln!(screen, "#")?;
                self.write_rows(screen, section)?;
            }
            writeln!(screen)?;
        }
        screen.flush()
    }

    fn write_findings(&self, screen: &mut Screen) -> io::Result<()> {
        self.findings(usize::MAX).iter().try_for_each(|sentence| writeln!(screen, "# {sentence}"))
    }

    /// What kept containers from running, in up to so many sentences and a piece of advice. Then what
    /// was lost.
    pub(super) fn findings(&self, most: usize) -> Vec<String> {
        let held_back = self.cpu_limits.iter().filter_map(Limit::describe).take(MAX_CONTAINERS);
        let mut sentences: Vec<_> =
            held_back.chain(idleness::describe(&self.hardly_ran)).take(most).collect();
        if !self.has_waits && (!sentences.is_empty() || self.samples == 0) {
            sentences.push(HOW_TO_SEE_WAITS.into());
        }
        let kills = self.oom_kills.iter().rev().take(most.min(MAX_CONTAINERS));
        let earlier = self.oom_kills.len() - kills.len();
        sentences.extend(kills.map(|kill| kill.sentence.clone()));
        sentences.extend(
            (earlier > 0)
                .then(|| format!("There were {earlier} earlier kills: see timeline --memory")),
        );
        sentences.extend(
            self.memory.iter().filter_map(ContainerMemory::describe).take(most.min(MAX_CONTAINERS)),
        );
        let needs_more =
            !self.oom_kills.is_empty() || self.memory.iter().any(ContainerMemory::is_growing);
        sentences
            .extend((needs_more && !self.has_memory_samples).then(|| HOW_TO_SEE_MEMORY.into()));
        sentences.extend(self.collectors.iter().take(most.min(MAX_CONTAINERS)).cloned());
        if !self.unread_tasks.is_empty() {
            let kinds = self.unread_tasks.join(", or ");
            sentences
                .push(format!("The waits of {kinds} are not read, only those of their threads."));
        }
        sentences.extend(self.loss.as_ref().map(|loss| format!("Lost: {loss}")));
        sentences
    }

    fn write_rows(&self, screen: &mut Screen, section: &Section) -> io::Result<()> {
        let Section { rows, keys, measure, .. } = section;
        let has_children = rows.iter().any(|row| row.children_percent.is_some());
        let mut titles = if has_children { vec!["Children", "Self"] } else { vec!["Overhead"] };
        titles.extend(measure.is_amount().then_some(if measure.is_bytes() {
            "Size"
        } else {
            "Time"
        }));
        titles.extend(self.options.shows_samples.then_some("Samples"));
        let numbers = titles.len();
        // A thread that has no name of its own is shown with its command's.
        let has_threads = self.options.keys.is_empty() && keys.contains(&Key::Thread);
        let is_shown = |key: &Key| !(has_threads && *key == Key::Comm);
        titles.extend(keys.iter().copied().filter(is_shown).map(title));
        let cells = |row: &Row| {
            let shares = row
                .children_percent
                .into_iter()
                .chain([row.self_percent])
                .map(|share| format!("{share:.2}%"));
            let samples = self.options.shows_samples.then(|| row.own.samples.to_string());
            let values =
                row.cells.iter().filter(|(key, _)| is_shown(key)).map(|(key, value)| {
                    match (key, value, row.kind) {
                        (Key::Symbol, Some(name), Some(kind)) => names::with_level(name, kind),
                        _ => value.as_deref().unwrap_or("-").into(),
                    }
                });
            let show = if measure.is_bytes() { size::<u128> } else { times::seconds };
            let amount = measure.is_amount().then(|| show(row.own.period));
            let mut cells: Vec<String> =
                shares.chain(amount).chain(samples).chain(values).collect();
            cells
                .last_mut()
                .into_iter()
                .for_each(|last| *last += &releasers::describe(&row.released_by));
            cells
        };
        let lines: Vec<_> = rows.iter().map(cells).collect();
        let table = Table::new(
            titles.into_iter().map(String::from).collect(),
            numbers,
            &lines,
            screen.width(),
        );
        table.write_heading(screen)?;
        let first_idle = rows.iter().position(|row| row.idle);
        for (index, (row, line)) in rows.iter().zip(&lines).enumerate() {
            if Some(index) == first_idle {
                writeln!(screen, "# Idle, as far as their stacks tell:")?;
            }
            table.write_row(
                screen,
                line,
                &heat(row.children_percent.unwrap_or(row.self_percent)),
            )?;
            if !row.call_graph.is_empty() {
                if self.options.call_graph.is_folded {
                    call_graph::fold(&row.call_graph)
                        .iter()
                        .try_for_each(|line| writeln!(screen, "{line}"))?;
                    continue;
                }
                call_graph::draw(&row.call_graph)
                    .iter()
                    .try_for_each(|line| screen.line(line, &Style::new()))?;
                writeln!(screen)?;
            }
        }
        Ok(())
    }
}

/// These lines are comments, so that what reads perf's rows finds only those.
fn write_containers(screen: &mut Screen, containers: &[ContainerShare]) -> io::Result<()> {
    let (shown, rest) = containers.split_at(containers.len().min(MAX_CONTAINERS));
    screen.line("#    Share   Samples  Container", &Style::new().bold())?;
    for ContainerShare { name, image, percent, weight, .. } in shown {
        let image = image.as_ref().map(|image| format!(" ({image})")).unwrap_or_default();
        screen.line(
            &format!("# {percent:7.2}%  {:8}  {name}{image}", weight.samples),
            &heat(*percent),
        )?;
    }
    if !rest.is_empty() {
        let (share, samples) = rest
            .iter()
            .fold((0.0, 0), |sum, next| (sum.0 + next.percent, sum.1 + next.weight.samples));
        writeln!(screen, "# {share:7.2}%  {samples:8}  {} more: see --sort container", rest.len())?;
    }
    Ok(())
}

fn heat(percent: f64) -> Style {
    match percent {
        5.0.. => Style::new().red(),
        0.5.. => Style::new().green(),
        _ => Style::new(),
    }
}

fn title(key: Key) -> &'static str {
    match key {
        Key::Comm | Key::ProcessName => "Command",
        Key::Pid => "Pid:Command",
        Key::Tid => "Tid:Command",
        Key::Dso => "Shared Object",
        Key::Symbol | Key::Waiter => "Symbol",
        Key::Wait => "Wait",
        Key::WaitsFor => "For",
        Key::Thread => "Thread",
        Key::Call => "Waits In",
        Key::Cpu => "CPU",
        Key::Srcline => "Source:Line",
        Key::Container => "Container",
        Key::Pod => "Pod",
        Key::Cgroup => "Cgroup",
        Key::Mntns => "Mount NS",
        Key::NsPid => "NS Pid",
        Key::Address => "Address",
        Key::Label(name) => name,
        Key::Labels | Key::Trace => "Labels",
    }
}
