//! The figures of the last few seconds. They hold only text, so that what named them can be dropped.

use std::collections::VecDeque;
use std::rc::Rc;

use crate::model::WaitReason;
use crate::profile::{Functions, Homonyms, Labels, Map, Profile, Set, Site, Summary, names};
use crate::sys::clock::Time;

const STEPS: usize = 5;

pub struct Window {
    steps: VecDeque<Step>,
    reached: Time,
}

#[derive(Default)]
struct Step {
    elapsed: Time,
    containers: Map<Rc<str>, Load>,
    functions: Map<(Rc<str>, Function), Times>,
}

/// Nanoseconds in a step, and the mean number of cores, threads or tasks in a whole window.
#[derive(Clone, Copy, Default)]
pub struct Load {
    pub running: f64,
    /// Threads that are asleep, and not idle.
    pub blocked: f64,
    pub queued: f64,
    pub throttled: f64,
    /// Tasks that are suspended, and not idle.
    pub tasks: f64,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Function {
    pub name: Rc<str>,
    /// What it waits for, or why it does not run. `None` if it runs.
    pub state: Option<&'static str>,
    pub is_task: bool,
    pub is_idle: bool,
}

/// In the same units as [`Load`].
#[derive(Clone, Default)]
pub struct Times {
    pub own: f64,
    pub with_callees: f64,
    pub callers: Map<Rc<str>, f64>,
}

impl Window {
    pub fn new(start: Time) -> Self {
        Self { steps: VecDeque::new(), reached: start }
    }

    /// `profile` has the samples since the last call, up to `reached`.
    pub fn add(
        &mut self,
        profile: &Profile,
        summary: &Summary,
        functions: &Functions,
        reached: Time,
    ) {
        let elapsed = reached.saturating_sub(std::mem::replace(&mut self.reached, reached));
        let mut step = Step { elapsed, ..Step::default() };
        let homonyms = Homonyms::beside_files(Homonyms::sources(profile, functions));
        let name = |site: &Site| match &functions[site.function] {
            function if function.name.is_ok() => homonyms.name_and_file(function, "  ").into(),
            function => names::function(function).into(),
        };
        let sites: Vec<Rc<str>> = profile.sites.iter().map(name).collect();
        for entry in profile.entries() {
            let labels = &profile.labels[entry.labels];
            let stack = Vec::from_iter(entry.stack.iter().map(|&site| &sites[site as usize]));
            let is_task = summary.task_event() == Some(labels.event);
            step.add(labels, is_task, &stack, entry.weight.period as f64);
        }
        self.steps.push_back(step);
        if self.steps.len() > STEPS {
            self.steps.pop_front();
        }
    }

    pub fn elapsed(&self) -> Time {
        self.steps.iter().map(|step| step.elapsed).sum()
    }

    pub fn containers(&self) -> Map<Rc<str>, Load> {
        let (mut all, elapsed) = (Map::<_, Load>::default(), self.elapsed().max(1) as f64);
        for (name, load) in self.steps.iter().flat_map(|step| &step.containers) {
            let sum = all.entry(name.clone()).or_default();
            sum.running += load.running / elapsed;
            sum.blocked += load.blocked / elapsed;
            sum.queued += load.queued / elapsed;
            sum.throttled += load.throttled / elapsed;
            sum.tasks += load.tasks / elapsed;
        }
        all
    }

    /// Those of one container, or of all.
    pub fn functions(&self, container: Option<&str>) -> Map<Function, Times> {
        let (mut all, elapsed) = (Map::<_, Times>::default(), self.elapsed().max(1) as f64);
        let of_steps = self.steps.iter().flat_map(|step| &step.functions);
        for ((_, function), times) in
            of_steps.filter(|((of, _), _)| container.is_none_or(|it| it == &**of))
        {
            let sum = all.entry(function.clone()).or_default();
            sum.own += times.own / elapsed;
            sum.with_callees += times.with_callees / elapsed;
            for (caller, time) in &times.callers {
                *sum.callers.entry(caller.clone()).or_default() += time / elapsed;
            }
        }
        all
    }
}

impl Step {
    /// `stack` is leaf first.
    fn add(&mut self, labels: &Labels, is_task: bool, stack: &[&Rc<str>], time: f64) {
        let container: Rc<str> = names::container(labels.container()).into();
        let load = self.containers.entry(container.clone()).or_default();
        match labels.wait {
            _ if labels.is_idle_wait => {}
            _ if is_task => load.tasks += time,
            None => load.running += time,
            Some(WaitReason::Sleep | WaitReason::Io) => load.blocked += time,
            Some(WaitReason::Runqueue) => load.queued += time,
            Some(WaitReason::Throttled) => load.throttled += time,
        }
        let (state, mut seen) = (names::state(labels.wait, labels.waits_for), Set::default());
        // A recursive function counts once.
        for (depth, &name) in stack.iter().enumerate().filter(|(_, name)| seen.insert(**name)) {
            let function =
                Function { name: name.clone(), state, is_task, is_idle: labels.is_idle_wait };
            let times = self.functions.entry((container.clone(), function)).or_default();
            times.own += if depth == 0 { time } else { 0.0 };
            times.with_callees += time;
            if let Some(&caller) = stack[depth..].iter().find(|&&caller| caller != name) {
                *times.callers.entry(caller.clone()).or_default() += time;
            }
        }
    }
}
