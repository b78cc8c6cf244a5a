//! What timelines mark: where a container started, ended or changed its image.

use rustc_hash::{FxHashMap, FxHashSet};

use super::names;
use crate::model::{Container, Life};
use crate::sys::Text;

pub struct Mark<'a> {
    pub life: &'a Life,
    /// Set for the start of a container whose predecessor had another image.
    pub earlier_image: Option<&'a Text>,
}

impl<'a> Mark<'a> {
    /// In order. `seen` are the containers of the same time, of which some had started before it.
    pub fn all(lives: &'a [Life], seen: impl Iterator<Item = &'a Container>) -> Vec<Self> {
        let mut lives = Vec::from_iter(lives);
        lives.sort_by_key(|life| life.wall_time);
        let started = lives.iter().filter(|life| life.has_started);
        let started = FxHashSet::from_iter(started.map(|life| &life.container.id));
        // A successor has a new id, and in Kubernetes a new pod.
        let role = |it: &Container| (it.pod_namespace.clone(), it.workload(), it.label());
        let all = seen.chain(lives.iter().map(|life| &life.container));
        let older = all.filter(|container| !started.contains(&container.id));
        let mut images =
            FxHashMap::from_iter(older.filter_map(|it| Some((role(it), it.image.as_ref()?))));
        let mark = |&life: &&'a Life| {
            let image = life.container.image.as_ref().filter(|_| life.has_started);
            let earlier = image.and_then(|image| images.insert(role(&life.container), image));
            Self { life, earlier_image: earlier.filter(|_| earlier != image) }
        };
        lives.iter().map(mark).collect()
    }

    pub fn kind(&self) -> &'static str {
        match (self.earlier_image, self.life.has_started) {
            (Some(_), _) => "image",
            (None, true) => "start",
            (None, false) => "end",
        }
    }

    /// As part of a sentence.
    pub fn describe(&self) -> String {
        let Life { container, has_started, .. } = self.life;
        let name = names::container(Some(container));
        match (self.earlier_image, &container.image) {
            (Some(earlier), Some(image)) => {
                format!("{name} started with {image}, in place of {earlier}")
            }
            _ if *has_started => format!("{name} started"),
            _ => format!("{name} ended"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_changes_only_within_a_workload_and_once_in_a_rollout() {
        let container = |pod: &str, image: &str| Container {
            id: pod.into(),
            name: Some("app".into()),
            image: Some(image.into()),
            pod: Some(pod.into()),
            ..Container::default()
        };
        let old = container("web-7d4b9c8f6d-x2k9p", "web:1");
        let new = [
            ("db-0", "db:9"),
            ("web-5f6b7c8d9b-bbbbb", "web:2"),
            ("web-5f6b7c8d9b-ccccc", "web:2"),
        ];
        let lives = new.map(|(pod, image)| Life {
            wall_time: 1,
            container: container(pod, image),
            has_started: true,
        });
        let marks = Mark::all(&lives, [&old].into_iter());
        assert_eq!(Vec::from_iter(marks.iter().map(Mark::kind)), ["start", "image", "start"]);
        assert!(marks[1].describe().ends_with("app started with web:2, in place of web:1"));
    }
}
