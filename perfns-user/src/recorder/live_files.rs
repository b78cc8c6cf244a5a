//! The captured files, as the unwinder sees them during one walk.

use std::sync::Arc;
use std::task::Poll;

use perfns_common::unwind::{Rule, store};

use super::rule_uploader::RuleUploader;
use super::runtime_frames::Origin;
use crate::capture;
use crate::capture::Lookups;
use crate::model::{
    Address, AddressSpace, Backing, FileId, FileOffset, FileStatus, JitFrames, Mapping, Reason,
    SampledCode,
};
use crate::runtimes::RuntimeId;
use crate::unwind::{Files, Found, Generator, Lookup};

pub struct LiveFiles<'a> {
    pub files: &'a mut capture::Files,
    pub rule_uploader: Option<&'a mut RuleUploader>,
    /// What the sample program lacked at the frame that the walk begins with.
    pub lacking: Option<(u64, u64)>,
    /// The generated code at that frame.
    pub code: Option<SampledCode>,
    /// If the process's runtime has rules of its own.
    pub lookups: Option<(&'a Lookups, Origin)>,
    pub awaits_lookup: bool,
    pub may_wait: bool,
    /// The last file that was pending.
    pub awaited: FileId,
    /// The mappings that may hold an interpreter, once a frame has needed them.
    pub generators: Option<Arc<[Arc<Mapping>]>>,
}

impl<'a> LiveFiles<'a> {
    /// For a walk that gives the kernel no rules.
    pub fn new(files: &'a mut capture::Files, may_wait: bool) -> Self {
        Self {
            files,
            rule_uploader: None,
            lacking: None,
            code: None,
            lookups: None,
            awaits_lookup: false,
            may_wait,
            awaited: FileId::default(),
            generators: None,
        }
    }

    fn look_up(&mut self, file: FileId) -> Lookup {
        match self.files.status(file) {
            FileStatus::Ready(_, object) => Lookup::Ready(object),
            FileStatus::Pending if self.may_wait => {
                self.awaited = file;
                Lookup::Pending
            }
            FileStatus::Failed(Reason::NotElf | Reason::TooLarge) => Lookup::NoFile,
            _ => Lookup::Missing,
        }
    }

    /// The key by which the sample program knows the file. `asked` is one that it has just used.
    fn key_of(&mut self, file: FileId, lookup: &Lookup, asked: Option<u64>) -> Option<u64> {
        let newer = self.rule_uploader.as_ref()?.new_keys.get(&file).copied();
        let known = newer.or_else(|| Some(self.files.version_of(file)?.sent_key()));
        let Some(asked) = asked.filter(|&asked| known != Some(asked)) else { return known };
        // The inode has changed since it was mapped, and its content may have too.
        let other = self.files.with_key(asked).map(|other| self.look_up(other));
        let uploader = self.rule_uploader.as_mut()?;
        uploader.lacks_a_file |= other.is_none();
        let is_same = match (lookup, other?) {
            (Lookup::Ready(file), Lookup::Ready(other)) => Arc::ptr_eq(file, &other),
            (lookup, other) => matches!((lookup, other), (Lookup::NoFile, Lookup::NoFile)),
        };
        is_same.then(|| *uploader.new_keys.entry(file).insert_entry(asked).get())
    }
}

impl Files for LiveFiles<'_> {
    fn open(&mut self, mapping: &Arc<Mapping>) -> Lookup {
        match (mapping.file, mapping.backing()) {
            (Some(file), _) => self.look_up(file),
            (None, Backing::Anonymous) => Lookup::NoFile,
            (None, _) => Lookup::Missing,
        }
    }

    fn generator(&mut self, space: &AddressSpace, generated: &Mapping) -> Generator {
        let may_generate = |mapping: &&Arc<Mapping>| {
            mapping.file.is_some_and(|file| !self.files.is_not_elf(file))
                && (self.files.interpreter_in(mapping).is_some()
                    || RuntimeId::of_file(&mapping.path.file_name())
                        .is_some_and(|it| it.has_frames_in_heap()))
        };
        let candidates = || space.mappings().iter().filter(may_generate).cloned().collect();
        for mapping in self.generators.get_or_insert_with(candidates).clone().iter() {
            let Some(file) = mapping.file else { continue };
            let (lookup, interpreter) = (self.look_up(file), self.files.interpreter_in(mapping));
            match (
                lookup,
                interpreter.and_then(|it| Some((it.jit_in(generated)?, it.loops.first()?))),
            ) {
                (Lookup::Pending, _) => return Generator::Pending,
                (Lookup::Ready(file), Some((JitFrames::InLoop, code))) => {
                    return Generator::Loop(file, code.clone());
                }
                (_, Some((JitFrames::Called, _))) => return Generator::Caller(mapping.clone()),
                _ => {}
            }
        }
        Generator::Unknown
    }

    fn runtimes_rule(&mut self, place: Address) -> Poll<Option<Rule>> {
        let Some((lookups, origin)) = self.lookups else { return Poll::Ready(None) };
        let (code, is_outdated) = lookups.latest(origin.program, place, origin.time);
        self.awaits_lookup = is_outdated && self.may_wait && origin.may_ask_for_callers();
        if self.awaits_lookup {
            Poll::Pending
        } else {
            Poll::Ready(code.and_then(|code| code.rule_at(place)))
        }
    }

    fn take_sampled_code(&mut self) -> Option<SampledCode> {
        self.code.take()
    }

    fn read_instructions(&mut self, key: u64, rule: Rule) {
        self.rule_uploader.iter_mut().for_each(|uploader| uploader.add_rule(key, rule));
    }

    fn used(&mut self, mapping: &Mapping, lookup: &Lookup, offset: FileOffset, found: Found) {
        let lacking = self.lacking.take();
        if self.rule_uploader.is_none() || mapping.is_copy || matches!(lookup, Lookup::Missing) {
            return;
        }
        let place = match mapping.file {
            Some(capture::Files::VDSO) => Some((store::VDSO, offset.0)),
            // The kernel would give its rules to other content too.
            Some(file) if self.files.fresh.has(file) && matches!(lookup, Lookup::Ready(_)) => None,
            Some(_) if lacking.is_some_and(|(code, _)| store::is_anonymous(code)) => {
                lacking.filter(|_| matches!(lookup, Lookup::NoFile))
            }
            Some(file) => {
                let asked = lacking.filter(|&(_, at)| at == offset.0).map(|(code, _)| code);
                self.key_of(file, lookup, asked).map(|code| (code, offset.0))
            }
            // A key that is a file's is never given the rule of generated code on the model's word.
            None => lacking.filter(|&(code, _)| store::is_anonymous(code)),
        };
        if let (Some(uploader), Some((code, offset))) = (&mut self.rule_uploader, place) {
            uploader.upload(code, offset, lookup, found);
        }
    }
}
