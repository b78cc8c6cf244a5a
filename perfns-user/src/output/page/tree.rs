//! All stacks as one tree, rooted at containers and processes.

use std::sync::Arc;

use serde::Serialize;

use crate::model::RuntimeFunction;
use crate::profile::{
    CodeKind, Function, FunctionId, Functions, Homonyms, Map, Module, NamedFrame, NamedSample,
    RARE_CALLERS_NAME, Set, StackCache, names, waiter,
};
use crate::sys::Text;

const ROOT: u32 = 0;

#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
pub struct Frame {
    name: String,
    /// Empty for what is no function.
    file: String,
    kind: &'static str,
    #[serde(skip)]
    source: Option<Arc<RuntimeFunction>>,
}

impl Frame {
    pub fn named(name: String, module: &Module) -> Self {
        let kind = match module.kind {
            CodeKind::User => "user",
            CodeKind::Kernel => "kernel",
            CodeKind::Jit => "jit",
        };
        Self { name, file: module.path.to_string(), kind, source: None }
    }

    fn of(function: &Function) -> Self {
        let name = names::unversioned(names::function(function), function);
        Self { source: function.source.clone(), ..Self::named(name, &function.module) }
    }

    fn rare_callers() -> Self {
        Self::label(RARE_CALLERS_NAME.into(), "other")
    }

    fn label(name: String, kind: &'static str) -> Self {
        Self { name, file: String::new(), kind, source: None }
    }
}

pub struct Tree {
    frames: Set<Frame>,
    /// The parent and the frame of each. A node comes after its parent.
    pub nodes: Set<(u32, u32)>,
    /// An unnamed function's goes by its named caller too.
    frame_of_function: Map<(FunctionId, Option<FunctionId>), u32>,
    /// By the container's id and the process's name.
    processes: Map<(Option<Text>, Text), u32>,
    /// With the process and whether it was a wait.
    leaves: StackCache<((u32, bool), u32)>,
    /// A wait's stack ends at the program's own function that waited.
    cuts_waits: bool,
}

impl Tree {
    pub fn new(cuts_waits: bool) -> Self {
        let (frame_of_function, processes, leaves) = Default::default();
        let frames = Set::from_iter([Frame::label("all".into(), "group")]);
        Self {
            frames,
            nodes: Set::from_iter([(u32::MAX, 0)]),
            frame_of_function,
            processes,
            leaves,
            cuts_waits,
        }
    }

    /// Returns the sample's node.
    pub fn add(&mut self, sample: &NamedSample<'_>, functions: &Functions) -> u32 {
        let start = (self.process(sample), sample.event.counter.measure.is_amount());
        let known = self
            .leaves
            .get(sample.stack_id)
            .filter(|(known, _)| *known == start)
            .map(|&(_, leaf)| leaf);
        let leaf = known.unwrap_or_else(|| {
            let first =
                if start.1 && self.cuts_waits { waiter(sample.frames, functions) } else { 0 };
            let leaf = self.add_frames(start.0, &sample.frames[first..], functions);
            self.leaves.insert(sample.stack_id, (start, leaf)).1
        });
        let state = match (sample.wait, sample.waits_for) {
            (Some(reason), Some(kind)) => Some(format!("[{}: {}]", reason.name(), kind.name())),
            (reason, kind) => reason.map(names::wait).or(kind.map(names::waits_for)),
        };
        state.map_or(leaf, |state| self.labelled(leaf, state, "wait"))
    }

    /// The node of one kind of a container's memory.
    pub fn part_of(&mut self, container: String, part: &str) -> u32 {
        let container = self.container(container);
        self.labelled(container, part.replace('_', " "), "group")
    }

    /// Leaves about `most` nodes, and returns each old one's new place. A light stack keeps its leaf,
    /// so that functions' own times stay right, and loses the callers that few others have.
    pub fn prune(&mut self, mut weights: Vec<f64>, most: usize) -> Vec<u32> {
        let is_leaf: Vec<_> = weights.iter().map(|&weight| weight > 0.0).collect();
        for node in (1..weights.len()).rev() {
            weights[self.nodes[node].0 as usize] += weights[node];
        }
        let too_light = match weights.len() > most {
            true => *weights.clone().select_nth_unstable_by(most, |a, b| b.total_cmp(a)).1,
            false => 0.0,
        };
        let old = std::mem::replace(&mut self.nodes, Set::from_iter([(u32::MAX, 0)]));
        let old_frames = std::mem::take(&mut self.frames);
        self.frames.insert(old_frames[0].clone());
        (self.frame_of_function, self.processes, self.leaves) = Default::default();
        // A frame is copied only when a node needs it, so the callers that go free their names.
        let mut moved = vec![None; old_frames.len()];
        let mut child = |tree: &mut Self, parent, frame: u32| {
            let copy = || tree.frames.insert_full(old_frames[frame as usize].clone()).0 as u32;
            let frame = *moved[frame as usize].get_or_insert_with(copy);
            tree.child(parent, frame)
        };
        // Of a node that goes, the place of the nearest caller that stays.
        let (mut stems, mut places) = (vec![(ROOT, true)], vec![ROOT]);
        for (node, &(parent, frame)) in old.iter().enumerate().skip(1) {
            let ((stem, parent_stays), kind) =
                (stems[parent as usize], old_frames[frame as usize].kind);
            let stays = parent_stays && (weights[node] > too_light || kind == "group");
            stems.push(if stays { (child(self, stem, frame), true) } else { (stem, false) });
            places.push(match (stays || !is_leaf[node], parent_stays) {
                (true, _) => stems[node].0,
                (false, true) => child(self, stem, frame),
                (false, false) => {
                    let rare = self.rare_callers_below(stem);
                    let caller = if kind == "wait" {
                        child(self, rare, old[parent as usize].1)
                    } else {
                        rare
                    };
                    child(self, caller, frame)
                }
            });
        }
        places
    }

    /// The frames that nodes refer to. Only now is it known which names are shared.
    pub fn into_frames(self) -> Vec<Frame> {
        let homonyms =
            Homonyms::among(self.frames.iter().filter_map(|frame| frame.source.as_ref()));
        let named = |frame: Frame| match &frame.source {
            Some(source) => Frame { name: homonyms.name_of(source), ..frame },
            None => frame,
        };
        self.frames.into_iter().map(named).collect()
    }

    pub fn has_rare_callers(&self) -> bool {
        self.frames.contains(&Frame::rare_callers())
    }

    /// An earlier pruning may have made `stem` such a node already.
    fn rare_callers_below(&mut self, stem: u32) -> u32 {
        let frame = self.frames.insert_full(Frame::rare_callers()).0 as u32;
        if self.nodes[stem as usize].1 == frame { stem } else { self.child(stem, frame) }
    }

    fn process(&mut self, sample: &NamedSample<'_>) -> u32 {
        let key =
            (sample.container().map(|container| container.id.clone()), sample.process_name.clone());
        self.processes.get(&key).copied().unwrap_or_else(|| {
            let container = self.container(names::container(sample.container()));
            let process = self.labelled(container, sample.process_name.to_string(), "group");
            *self.processes.entry(key).or_insert(process)
        })
    }

    /// A run of a stripped file's functions is one frame, which goes by the function that called it.
    fn add_frames(&mut self, mut node: u32, frames: &[NamedFrame], functions: &Functions) -> u32 {
        let (mut named, mut stripped) = (None, None);
        for &NamedFrame { function: id, .. } in frames.iter().rev() {
            let function = &functions[id];
            let module = names::is_stripped(function).then_some(&function.module);
            if std::mem::replace(&mut stripped, module) == module && module.is_some() {
                continue;
            }
            let new = || match module {
                Some(module) => Frame {
                    kind: "stripped",
                    ..Frame::named(names::place(module, named.map(|it| &functions[it])), module)
                },
                None => Frame::of(function),
            };
            let key = (id, named.filter(|_| module.is_some()));
            let frame = *self
                .frame_of_function
                .entry(key)
                .or_insert_with(|| self.frames.insert_full(new()).0 as u32);
            node = self.child(node, frame);
            named = if function.name.is_ok() { Some(id) } else { named };
        }
        node
    }

    /// `None` if no stack has kept it.
    pub fn frame_of(&self, function: &Function) -> Option<u32> {
        Some(self.frames.get_index_of(&Frame::of(function))? as u32)
    }

    pub fn container(&mut self, name: String) -> u32 {
        self.labelled(ROOT, name, "group")
    }

    /// `frames` has the outermost first.
    pub fn add_path<'a>(
        &mut self,
        container: String,
        frames: impl Iterator<Item = &'a Frame>,
    ) -> u32 {
        let top = self.container(container);
        frames.fold(top, |parent, frame| {
            let frame = self
                .frames
                .get_index_of(frame)
                .unwrap_or_else(|| self.frames.insert_full(frame.clone()).0);
            self.child(parent, frame as u32)
        })
    }

    fn labelled(&mut self, parent: u32, name: String, kind: &'static str) -> u32 {
        let frame = self.frames.insert_full(Frame::label(name, kind)).0 as u32;
        self.child(parent, frame)
    }

    fn child(&mut self, parent: u32, frame: u32) -> u32 {
        self.nodes.insert_full((parent, frame)).0 as u32
    }
}

#[cfg(test)]
impl Tree {
    /// `stack` has the outermost function first.
    pub fn add_for_test<'a>(
        &mut self,
        container: &str,
        stack: impl Iterator<Item = &'a str>,
    ) -> u32 {
        let top = self.labelled(ROOT, container.into(), "group");
        stack.fold(top, |parent, name| self.labelled(parent, name.into(), "user"))
    }

    /// Leaf first.
    pub fn stack_for_test(&self, leaf: u32) -> Vec<&str> {
        let node = |index: u32| self.nodes.get_index(index as usize);
        let nodes = std::iter::successors(node(leaf), |&&(parent, _)| node(parent));
        nodes.map(|node| &*self.frames[node.1 as usize].name).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pruned_stack_keeps_its_container_and_its_leaf() {
        let mut tree = Tree::new(true);
        let mut add =
            |container, stack: &[&str]| tree.add_for_test(container, stack.iter().copied());
        let leaves =
            [add("a", &["main", "hot"]), add("a", &["main", "x", "y", "leaf"]), add("b", &["z"])];
        let mut weights = vec![0.0; tree.nodes.len()];
        leaves
            .iter()
            .zip([9.0, 1.0, 1.0])
            .for_each(|(&leaf, weight)| weights[leaf as usize] = weight);
        let places = tree.prune(weights, 4);
        let stack = |leaf: u32| tree.stack_for_test(places[leaf as usize]).join("<");
        assert_eq!(
            leaves.map(stack),
            ["hot<main<a<all", "leaf<[rare callers]<main<a<all", "z<b<all"]
        );
    }
}
