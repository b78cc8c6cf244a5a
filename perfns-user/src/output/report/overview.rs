//! A report on one screen: who took how much, in which functions, and what to do next.

use std::io::{self, Write};
use std::path::Path;

use console::Style;

use super::hottest::{self, Caller, Hot};
use super::memory::{self, ContainerMemory};
use super::{Report, own_functions, releasers, times};
use crate::model::{Container, Measure};
use crate::output::command_line::{self, PROGRAM};
use crate::output::events;
use crate::output::screen::Screen;
use crate::output::table::Table;
use crate::profile::memory::size;
use crate::profile::{
    FunctionId, Functions, Homonyms, Map, Profile, Weight, names, percent, running_event,
};
use crate::sys::clock::SECOND;
use crate::sys::time_text::{exact_time, local, rounded_duration};

const MAX_CONTAINERS: usize = 5;
const MAX_FINDINGS: usize = 3;
const MAX_MEMORY_ROWS: usize = 3;
const MAX_WAITS: usize = 6;
const MAX_OWN_FUNCTIONS: usize = 5;
/// In nanoseconds. A shorter one would be shown as 0.00 s.
const LEAST_WAIT: u128 = 5_000_000;
const FUNCTIONS: std::ops::RangeInclusive<usize> = 2..=20;
/// The functions' heading, what follows them, and the shell's prompt.
const CLOSING_LINES: usize = 8;

pub struct Overview<'a> {
    pub profile: &'a Profile,
    pub functions: &'a Functions,
    /// Of the same profile. It needs no rows.
    pub report: &'a Report,
    /// These go into the commands that are suggested.
    pub input: &'a Path,
    pub times: [Option<i64>; 2],
}

impl Overview<'_> {
    pub fn write(&self, screen: &mut Screen) -> io::Result<()> {
        let summary = &self.profile.summary;
        if self.profile.is_empty() && summary.kills.is_empty() {
            return self
                .report
                .findings(MAX_FINDINGS)
                .iter()
                .try_for_each(|it| writeln!(screen, "{it}"));
        }
        let event = match self.report.options.has_only_waits {
            true => self.profile.first_event(),
            false => running_event(&summary.events).unwrap_or(0),
        };
        let containers = self.profile.by_container(event);

        self.write_title(screen, event, containers.values().map(|weight| weight.samples).sum())?;
        if self.report.times.is_empty() {
            self.write_containers(screen, event, &containers)?;
        } else {
            self.write_times(screen)?;
        }
        let is_shown = |it: &&ContainerMemory| it.is_of_a_container || it.is_growing();
        let shown = self.report.memory.iter().filter(is_shown).take(MAX_MEMORY_ROWS);
        let lines = Vec::from_iter(shown.map(|memory| memory.cells.clone()));
        write_table(screen, &memory::TITLES, memory::TITLES.len() - 1, &lines, &[])?;
        let findings = self.report.findings(MAX_FINDINGS);
        findings.iter().try_for_each(|finding| writeln!(screen, "  {finding}"))?;
        let has_samples = |&event: &usize| self.profile.entries_of(event).next().is_some();
        // An allocator's blocks say who holds the memory, and pages only who touched it first.
        let with_samples = |measures: [Measure; 2]| {
            Vec::from_iter(
                measures.into_iter().filter_map(|it| summary.event_of(it)).filter(has_samples),
            )
        };
        let memory = with_samples([Measure::Heap, Measure::Allocations]);
        let pages = with_samples([Measure::ResidentMemory, Measure::Memory]);
        let pages = pages.into_iter().take(usize::from(memory.len() < 2));
        let amounts = memory
            .iter()
            .copied()
            .chain(pages)
            .chain(summary.wait_event())
            .chain(summary.task_event());
        let mut tables = Vec::from_iter(amounts.filter(has_samples));
        tables.extend((!summary.is_waiting(event)).then_some(event));
        let others = (0..summary.events.len()).filter(|it| !tables.contains(it) && has_samples(it));
        let others = Vec::from_iter(others.filter_map(|event| self.describe_event(event)));
        let mut own = if summary.is_waiting(event) {
            Vec::new()
        } else {
            own_functions::find(self.profile, self.functions, event)
        };
        own.truncate(MAX_OWN_FUNCTIONS.min(screen.lines_left() / 5).max(*FUNCTIONS.start()));
        let closing_lines =
            CLOSING_LINES + others.len() + if own.is_empty() { 0 } else { own.len() + 2 };
        for (index, &event) in tables.iter().enumerate() {
            let has_callers = summary.events.get(event).is_some_and(|event| event.has_call_chains);
            let room =
                screen.lines_left().saturating_sub(closing_lines) / (1 + usize::from(has_callers));
            let count = match tables.len() - index {
                1 => room.min(*FUNCTIONS.end()),
                left => (room / (left + 1)).min(MAX_WAITS),
            };
            self.write_hottest(screen, event, count.max(*FUNCTIONS.start()))?;
        }
        self.write_own(screen, event, &own)?;
        others.iter().try_for_each(|line| screen.line(line, &Style::new().dim()))?;
        self.write_next(screen, &containers)?;
        screen.flush()
    }

    fn write_title(&self, screen: &mut Screen, event: usize, samples: u64) -> io::Result<()> {
        let summary = &self.profile.summary;
        let span = summary.cover.span().filter(|_| self.profile.wall_times.is_some());
        let from = span.map(|span| local(span.start).strftime(", from %F %T %Z").to_string());
        let title = format!(
            "{samples} samples of {} in {}{}",
            events::name(&summary.events, event),
            rounded_duration(summary.cover.elapsed()),
            from.unwrap_or_default()
        );
        screen.line(&title, &Style::new().bold())
    }

    fn write_containers(
        &self,
        screen: &mut Screen,
        event: usize,
        all: &Map<Option<&Container>, Weight>,
    ) -> io::Result<()> {
        let cells = |(container, weight): (&Option<&Container>, &Weight)| {
            let image = container.and_then(|container| container.image.as_ref());
            let name = names::container(*container)
                + &image.map(|image| format!(" ({image})")).unwrap_or_default();
            vec![
                self.share(event, *weight),
                self.cores(event, *weight),
                self.seconds(event, *weight),
                name,
            ]
        };
        let titles = if self.is_of_waits(event) {
            let is_of_tasks = self.profile.summary.task_event() == Some(event);
            ["Share", if is_of_tasks { "Tasks" } else { "Threads" }, "Seconds", "Container"]
        } else {
            ["Share", "Cores", "CPU s", "Container"]
        };
        let lines: Vec<_> = all.iter().take(MAX_CONTAINERS).map(cells).collect();
        write_table(screen, &titles, 3, &lines, &[])?;
        write_more(screen, all.len())
    }

    fn write_times(&self, screen: &mut Screen) -> io::Result<()> {
        let cover = &self.profile.summary.cover;
        let cells = |times: &times::Times| {
            let cores = times
                .running_ns
                .and_then(|time| cover.cores(time))
                .map_or("-".into(), |cores| format!("{cores:.2}"));
            let seconds = times.columns().map(|time| {
                time.map_or("-".into(), |time| format!("{:.2}", time as f64 / SECOND as f64))
            });
            [cores].into_iter().chain(seconds).chain([times.name.clone()]).collect()
        };
        let lines: Vec<_> = self.report.times.iter().take(MAX_CONTAINERS).map(cells).collect();
        write_table(
            screen,
            &["Cores", "CPU s", "sleep s", "io s", "runqueue s", "throttled s", "Container"],
            6,
            &lines,
            &[],
        )?;
        write_more(screen, self.report.times.len())
    }

    /// Idle waits are one line, unless they were asked for or there is nothing else.
    fn write_hottest(&self, screen: &mut Screen, event: usize, count: usize) -> io::Result<()> {
        let all = hottest::find(self.profile, self.functions, event);
        let (idle, mut others): (Vec<_>, Vec<_>) = all.iter().partition(|hot| hot.is_idle);
        others.retain(|hot| hot.weight.period >= LEAST_WAIT || !self.is_of_waits(event));
        let is_of_tasks = self.profile.summary.task_event() == Some(event);
        if self.report.options.ranks_idle_waits
            || (others.is_empty() && !self.has_busy_tasks(event))
        {
            return self.write_functions(screen, event, &Vec::from_iter(all.iter().take(count)));
        }
        self.write_functions(screen, event, &others[..count.min(others.len())])?;
        let mut kinds = Map::<_, u128>::default();
        idle.iter().for_each(|hot| {
            *kinds.entry(hot.state.unwrap_or("-")).or_default() += hot.weight.period
        });
        if kinds.is_empty() {
            return Ok(());
        }
        kinds.sort_by(|_, a, _, b| b.cmp(a));
        let line = format!(
            "  Idle {}: {:.2} s. See --waits-for {}",
            if is_of_tasks { "tasks" } else { "threads" },
            kinds.values().sum::<u128>() as f64 / SECOND as f64,
            Vec::from_iter(kinds.into_keys()).join(",")
        );
        screen.line(&line, &Style::new().dim())
    }

    /// Whether tasks say what holds work up, where the threads of this event do not.
    fn has_busy_tasks(&self, event: usize) -> bool {
        let tasks = self.profile.summary.task_event().filter(|&tasks| tasks != event);
        self.profile.labels.iter().any(|labels| Some(labels.event) == tasks && !labels.is_idle_wait)
    }

    fn write_functions(
        &self,
        screen: &mut Screen,
        event: usize,
        all: &[&Hot<'_>],
    ) -> io::Result<()> {
        let has_containers = self.profile.labels.iter().any(|labels| labels.container().is_some());
        let measure = self.profile.summary.measure(event);
        let homonyms = Homonyms::in_profile(self.profile, self.functions);
        let beside_files = Homonyms::beside_files(Homonyms::sources(self.profile, self.functions));
        let cells = |hot: &&Hot<'_>| {
            let amounts = match self.is_of_waits(event) {
                true => [self.seconds(event, hot.weight), hot.state.unwrap_or("-").into()],
                false if measure.is_bytes() => {
                    [self.share(event, hot.weight), size(hot.weight.period)]
                }
                false => [self.share(event, hot.weight), self.cores(event, hot.weight)],
            };
            let name = self.name(hot, &beside_files)
                + &releasers::describe(&hot.releasers.ranked(self.functions, &homonyms));
            amounts
                .into_iter()
                .chain(has_containers.then(|| names::container(hot.container)))
                .chain([name])
                .collect()
        };
        let amounts = match self.is_of_waits(event) {
            true if self.profile.summary.task_event() == Some(event) => ["Tasks waited s", "For"],
            true => ["Waited s", "For"],
            false if measure == Measure::ResidentMemory => ["Share", "Still resident"],
            false if measure == Measure::Heap => ["Share", "Not freed"],
            false if measure == Measure::Allocations => ["Share", "Allocated"],
            false if measure.is_bytes() => ["Share", "Made resident"],
            false => ["Self", "Cores"],
        };
        let titles: Vec<_> = amounts
            .into_iter()
            .chain(has_containers.then_some("Container"))
            .chain(["Function"])
            .collect();
        let path = |hot: &&Hot<'_>| self.callers(hot, &homonyms);
        write_table(
            screen,
            &titles,
            2,
            &Vec::from_iter(all.iter().map(cells)),
            &Vec::from_iter(all.iter().map(path)),
        )?;
        let Some(module) = all.iter().find_map(|hot| hot.stripped) else { return Ok(()) };
        let advice = format!(
            "  {} has no symbols there: install its debug package, or give --symbol-dir",
            names::file(module)
        );
        screen.line(&advice, &Style::new().dim())
    }

    fn write_own(
        &self,
        screen: &mut Screen,
        event: usize,
        all: &[(FunctionId, Weight)],
    ) -> io::Result<()> {
        let homonyms = Homonyms::beside_files(Homonyms::sources(self.profile, self.functions));
        let cells = |&(id, weight): &(FunctionId, Weight)| {
            vec![
                self.share(event, weight),
                self.cores(event, weight),
                homonyms.name_and_file(&self.functions[id], "  "),
            ]
        };
        write_table(
            screen,
            &["Total", "Cores", "Your Function"],
            2,
            &Vec::from_iter(all.iter().map(cells)),
            &[],
        )
    }

    /// One line for an event that has no table.
    fn describe_event(&self, event: usize) -> Option<String> {
        let (all, summary) =
            (hottest::find(self.profile, self.functions, event), &self.profile.summary);
        let (name, total) = (
            events::name(&summary.events, event),
            all.iter().map(|hot| hot.weight.period).sum::<u128>(),
        );
        let amount = match summary.measure(event) {
            measure if measure.is_bytes() => size(total),
            measure if measure.is_time() => format!("{:.2} s", total as f64 / SECOND as f64),
            _ => total.to_string(),
        };
        let (first, homonyms) = (all.first()?, Homonyms::default());
        let share = self.share(event, first.weight);
        Some(format!(
            "  {name}: {amount}, with {share} in {}. See -e {name}",
            self.name(first, &homonyms).replace("  ", " ")
        ))
    }

    fn name(&self, hot: &Hot<'_>, homonyms: &Homonyms) -> String {
        let function = &self.functions[hot.function];
        match (hot.stripped, &function.name) {
            (Some(module), name) => names::place(module, name.is_ok().then_some(function)),
            (None, Ok(_)) => names::unversioned(homonyms.name_and_file(function, "  "), function),
            (None, Err(_)) => names::function(function),
        }
    }

    /// A caller has its share of the row's time wherever that is less than its callee's.
    fn callers(&self, hot: &Hot<'_>, homonyms: &Homonyms) -> String {
        let name = |id| names::unversioned(homonyms.name(&self.functions[id]), &self.functions[id]);
        let mut last_share = 100.0;
        let describe = |caller| match caller {
            Caller::Several { count, largest, percent } => {
                format!(" ← {count} callers, led by {} ({percent:.0}%)", name(largest))
            }
            Caller::Main { function, percent } if percent.round() < last_share => {
                last_share = percent.round();
                format!(" ← {} ({last_share}%)", name(function))
            }
            Caller::Main { function, .. } => format!(" ← {}", name(function)),
        };
        hot.main_callers(self.profile).into_iter().map(describe).collect()
    }

    fn write_next(
        &self,
        screen: &mut Screen,
        containers: &Map<Option<&Container>, Weight>,
    ) -> io::Result<()> {
        let summary = &self.profile.summary;
        let mut input = if self.input == "perf.data" {
            String::new()
        } else {
            format!(" -i {}", command_line::path(self.input))
        };
        for (flag, time) in ["since", "until"].into_iter().zip(self.times) {
            input.extend(time.map(|time| format!(" --{flag} {}", exact_time(time))));
        }
        let busiest = containers.keys().next().filter(|_| containers.len() > 1);
        let is_unnamed = |site: u32| self.functions[self.profile.function(site)].name.is_err();
        let unnamed: u64 = self
            .profile
            .entries()
            .filter(|entry| is_unnamed(entry.stack[0]))
            .map(|entry| entry.weight.samples)
            .sum();
        let mut steps = vec![
            summary
                .kills
                .last()
                .map(|kill| ("Before a kill", command_line::before_kill(kill, self.input))),
            self.report
                .memory
                .iter()
                .any(ContainerMemory::is_growing)
                .then(|| ("Growth", format!("timeline{input} --memory"))),
            (percent(unnamed, summary.samples) >= 10.0)
                .then(|| ("Missing names", format!("report{input} --explain"))),
            summary
                .events
                .iter()
                .all(|event| !event.has_call_chains)
                .then(|| ("Callers", "record -g ...".into())),
            (summary.cover.elapsed() >= 5 * SECOND).then(|| ("When", format!("timeline{input}"))),
            busiest.map(|container| {
                (
                    "One container",
                    format!("report{input}{}", command_line::container_flag(*container, false)),
                )
            }),
            Some(("Flame graph", format!("export{input} -o profile.html"))),
            Some(("Every row", format!("report{input} --stdio"))),
        ];
        steps.retain(Option::is_some);
        // The last two always apply.
        steps.drain(2.min(steps.len() - 2)..steps.len() - 2);
        writeln!(screen)?;
        steps.into_iter().flatten().try_for_each(|(what, words)| {
            writeln!(screen, "{:14} {PROGRAM} {words}", format!("{what}:"))
        })
    }

    fn is_of_waits(&self, event: usize) -> bool {
        self.profile.summary.is_waiting(event)
    }

    fn share(&self, event: usize, weight: Weight) -> String {
        format!("{:.1}%", percent(weight.period, self.profile.summary.periods[event]))
    }

    fn cores(&self, event: usize, weight: Weight) -> String {
        self.profile.summary.cores(event, weight).map_or("-".into(), |cores| format!("{cores:.2}"))
    }

    fn seconds(&self, event: usize, weight: Weight) -> String {
        let time =
            self.profile.summary.events[event].counter.nanoseconds(weight.samples, weight.period);
        time.map_or("-".into(), |time| format!("{:.2}", time as f64 / SECOND as f64))
    }
}

/// Each of `notes` goes below its row.
fn write_table(
    screen: &mut Screen,
    titles: &[&str],
    numbers: usize,
    rows: &[Vec<String>],
    notes: &[String],
) -> io::Result<()> {
    if rows.is_empty() {
        return Ok(());
    }
    let titles: Vec<_> = titles.iter().map(|&title| title.into()).collect();
    let table = Table::new(titles.clone(), numbers, rows, screen.width());
    writeln!(screen)?;
    table.write_row(screen, &titles, &Style::new().bold())?;
    for (index, row) in rows.iter().enumerate() {
        table.write_row(screen, row, &Style::new())?;
        if let Some(note) = notes.get(index).filter(|note| !note.is_empty()) {
            screen.line(&format!("{:16}{note}", ""), &Style::new().dim())?;
        }
    }
    Ok(())
}

fn write_more(screen: &mut Screen, containers: usize) -> io::Result<()> {
    match containers.saturating_sub(MAX_CONTAINERS) {
        0 => Ok(()),
        more => writeln!(screen, "  and {more} more: see --sort container"),
    }
}
