//! Reads a bucket of a Bolt database, such as containerd's, while its owner has it open.
//!
//! The file is a B+ tree whose pages are copied on write. Nothing is locked: a page of the current
//! tree is overwritten only after another commit, so a read holds if there has been none meanwhile.

use std::fs::File;
use std::os::unix::fs::FileExt;

const MAGIC: u64 = 0xed0c_daed;
const PAGE_HEADER_BYTES: usize = 16;
const ELEMENT_BYTES: usize = 16;
const BUCKET_HEADER_BYTES: usize = 16;
const BRANCH_PAGE: u64 = 1;
const LEAF_PAGE: u64 = 2;
const IS_BUCKET: u64 = 1;
/// For one attempt. A rootless engine's file is its user's, so it may have circles.
const MAX_READ_BYTES: u64 = 4 << 20;
const ATTEMPTS: usize = 4;

pub type Pair = (Vec<u8>, Vec<u8>);

#[derive(Clone, Copy, PartialEq)]
struct Commit {
    page_bytes: u64,
    root_page: u64,
    transaction: u64,
}

struct Tree<'a> {
    file: &'a File,
    page_bytes: u64,
    bytes_left: u64,
}

struct Element {
    pair: Pair,
    is_bucket: bool,
}

/// The keys and values in the bucket that these names lead to.
pub fn read_bucket(file: &File, path: &[&str]) -> Option<Vec<Pair>> {
    for _ in 0..ATTEMPTS {
        let commit = last_commit(file)?;
        let mut tree = Tree { file, page_bytes: commit.page_bytes, bytes_left: MAX_READ_BYTES };
        let found = tree.bucket(commit.root_page, path);
        if last_commit(file)? == commit {
            return found;
        }
    }
    None
}

/// Commits are noted on the first two pages in turn.
fn last_commit(file: &File) -> Option<Commit> {
    let at = |offset| {
        let mut page = [0; 72];
        file.read_exact_at(&mut page, offset).ok()?;
        (number(&page, 16, 4)? == MAGIC).then_some(Commit {
            page_bytes: number(&page, 24, 4)?,
            root_page: number(&page, 32, 8)?,
            transaction: number(&page, 64, 8)?,
        })
    };
    let first = at(0).filter(|it| it.page_bytes >= 512)?;
    [first, at(first.page_bytes)?].into_iter().max_by_key(|it| it.transaction)
}

impl Tree<'_> {
    fn bucket(&mut self, root_page: u64, path: &[&str]) -> Option<Vec<Pair>> {
        let mut page = self.page(root_page)?;
        for name in path {
            let mut candidates = self.elements(page, Some(name.as_bytes()))?.into_iter();
            let (_, bucket) =
                candidates.find(|it| it.is_bucket && it.pair.0 == name.as_bytes())?.pair;
            page = match number(&bucket, 0, 8)? {
                // A small bucket has its one page within it.
                0 => bucket.get(BUCKET_HEADER_BYTES..)?.to_vec(),
                root_page => self.page(root_page)?,
            };
        }
        let all = self.elements(page, None)?.into_iter();
        Some(all.filter(|it| !it.is_bucket).map(|it| it.pair).collect())
    }

    /// All that are below this page, or only those of the leaf that would have `wanted`.
    fn elements(&mut self, top: Vec<u8>, wanted: Option<&[u8]>) -> Option<Vec<Element>> {
        let (mut pages, mut found) = (vec![top], Vec::new());
        while let Some(page) = pages.pop() {
            let (kind, mut children) = (number(&page, 8, 2)?, Vec::new());
            for index in 0..number(&page, 10, 2)? as usize {
                // An element says how far after it its key lies.
                let element = page.get(PAGE_HEADER_BYTES + index * ELEMENT_BYTES..)?;
                let field = |place: usize| number(element, place * 4, 4).map(|it| it as usize);
                if kind == BRANCH_PAGE {
                    let first_key = element.get(field(0)?..field(0)? + field(1)?)?;
                    if wanted.is_none_or(|wanted| first_key <= wanted) {
                        children.push(number(element, 8, 8)?);
                    }
                } else if kind == LEAF_PAGE {
                    let (key, rest) = element.get(field(1)?..)?.split_at_checked(field(2)?)?;
                    let value = rest.get(..field(3)?)?;
                    self.spend((key.len() + value.len()) as u64)?;
                    let is_bucket = number(element, 0, 4)? & IS_BUCKET != 0;
                    found.push(Element { pair: (key.into(), value.into()), is_bucket });
                }
            }
            for &child in children.iter().rev().take(if wanted.is_some() { 1 } else { usize::MAX })
            {
                pages.push(self.page(child)?);
            }
        }
        Some(found)
    }

    /// With the pages that it overflows into.
    fn page(&mut self, id: u64) -> Option<Vec<u8>> {
        let (offset, mut header) = (id.checked_mul(self.page_bytes)?, [0; PAGE_HEADER_BYTES]);
        self.file.read_exact_at(&mut header, offset).ok()?;
        let len = (number(&header, 12, 4)? + 1) * self.page_bytes;
        self.spend(len)?;
        let mut page = vec![0; len as usize];
        self.file.read_exact_at(&mut page, offset).ok().map(|()| page)
    }

    fn spend(&mut self, bytes: u64) -> Option<()> {
        self.bytes_left.checked_sub(bytes).map(|left| self.bytes_left = left)
    }
}

fn number(bytes: &[u8], offset: usize, len: usize) -> Option<u64> {
    Some(
        bytes
            .get(offset..offset + len)?
            .iter()
            .rev()
            .fold(0, |sum, &byte| sum << 8 | u64::from(byte)),
    )
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    /// Its third page is the root: a branch whose only child is this page.
    fn database(child: u64) -> File {
        let mut pages = [[0; 512]; 4];
        let mut put = |page: usize, offset: usize, words: &[u32]| {
            let bytes = Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()));
            pages[page][offset..offset + bytes.len()].copy_from_slice(&bytes);
        };
        (0..2).for_each(|page| put(page, 16, &[MAGIC as u32, 2, 512, 0, 2]));
        put(2, 8, &[BRANCH_PAGE as u32 | 1 << 16, 0, 16, 0, child as u32]);
        put(3, 8, &[LEAF_PAGE as u32 | 1 << 16, 0, 0, 16, 3, 1, u32::from_le_bytes(*b"appx")]);
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(pages.as_flattened()).unwrap();
        file
    }

    #[test]
    fn a_circle_of_pages_and_a_page_past_the_end_give_nothing() {
        assert_eq!(read_bucket(&database(3), &[]), Some(vec![(b"app".into(), b"x".into())]));
        assert_eq!(read_bucket(&database(3), &["app"]), None);
        assert_eq!(read_bucket(&database(2), &[]), None);
        assert_eq!(read_bucket(&database(4), &[]), None);
    }
}
