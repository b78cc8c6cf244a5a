//! Reads dictionaries, attributes, strings and numbers, as each version of CPython lays them out.

use std::rc::Rc;

use perfns_common::runtime::TEXT_LIMITS;
use perfns_common::runtime::python::Layout;
use rustc_hash::FxHashMap;

use crate::runtimes::interface::{Memory, Pages};
use crate::runtimes::python::code;
use crate::sys::Text;

// Offsets in objects, as a build with the GIL has them.
const TYPE_NAME: u64 = 24;
const TYPE_FLAGS: u64 = 168;
const TYPE_DICT_OFFSET: u64 = 288;
const DICT_KEYS: u64 = 32;
const DICT_VALUES: u64 = 40;
const FIRST_DIGIT: u64 = 24;

const HAS_INLINE_VALUES: u64 = 1 << 2;
const HAS_MANAGED_DICT: u64 = 1 << 4;
const IS_COMPACT: u32 = 1 << 3;
const IS_ASCII: u32 = 1 << 4;

const MAX_ITEMS: u64 = 1 << 15;
/// An instance has few attributes in its class's shared keys.
const MAX_SHARED_KEYS: usize = 64;

pub struct Objects<'a> {
    pub pages: Pages<'a>,
    pub layout: Layout,
    type_names: FxHashMap<u64, Option<Rc<str>>>,
    /// Where a name was last found in a dictionary's keys. It is only a hint.
    last_places: FxHashMap<&'static str, usize>,
}

impl<'a> Objects<'a> {
    pub fn new(memory: Memory<'a>, layout: Layout) -> Self {
        let (type_names, last_places) = Default::default();
        Self { pages: Pages::new(memory), layout, type_names, last_places }
    }

    /// The address of a field. A free-threaded build has a longer header before it.
    pub fn field_address(&self, object: u64, offset: u64) -> u64 {
        object.wrapping_add(offset + u64::from(self.layout.object_type) - 8)
    }

    pub fn field(&mut self, object: u64, offset: u64) -> Option<u64> {
        self.pages.value(self.field_address(object, offset))
    }

    pub fn type_of(&mut self, object: u64) -> Option<u64> {
        self.pages.pointer(Some(object).filter(|it| it % 8 == 0)?, self.layout.object_type)
    }

    /// Without its module. `None` if no object is there.
    pub fn type_name(&mut self, object: u64) -> Option<TypeName> {
        let class = self.type_of(object)?;
        if !self.type_names.contains_key(&class) {
            let name = self.field(class, TYPE_NAME).and_then(|name| self.pages.text(name, 256));
            let name = name.and_then(|name| name.rsplit('.').next().map(Rc::from));
            self.type_names.insert(class, name);
        }
        self.type_names[&class].clone().map(TypeName)
    }

    /// Of a dictionary, or of bytes.
    pub fn len(&mut self, object: u64) -> Option<u64> {
        self.pages.word(object, self.layout.length)
    }

    /// One that is not negative, and below 2 to the power of 30.
    pub fn small_number(&mut self, object: u64) -> Option<u32> {
        (self.type_name(object)? == "int").then_some(())?;
        self.pages.value(self.field_address(object, FIRST_DIGIT))
    }

    pub fn string(&mut self, object: u64) -> Option<Text> {
        (self.type_name(object)? == "str").then_some(())?;
        let Layout { text_state, text_kind_bit, ascii_data, text_data, .. } = self.layout;
        let state = self.pages.word(object, text_state)? as u32 >> text_kind_bit;
        let (width, data) = (state % 8, if state & IS_ASCII != 0 { ascii_data } else { text_data });
        let len = self.len(object)?.saturating_mul(width.into()).min(TEXT_LIMITS[0] as u64);
        let bytes = self.pages.bytes(object.wrapping_add(data.into()), len as usize)?;
        (state & IS_COMPACT != 0).then(|| code::string(&bytes, width as u16, TEXT_LIMITS[0]))
    }

    /// The keys and values of a dictionary. Those that were deleted are null.
    pub fn items(&mut self, dict: u64) -> Option<Vec<(u64, u64)>> {
        (self.type_name(dict)? == "dict").then_some(())?;
        let (keys, values) = (self.field(dict, DICT_KEYS)?, self.field(dict, DICT_VALUES)?);
        self.entries(keys, values)
    }

    pub fn lookup(&mut self, dict: u64, name: &'static str) -> Option<u64> {
        let items = self.items(dict)?;
        self.find(&items, name)
    }

    /// One that is the object's own, and not its class's.
    pub fn attribute(&mut self, object: u64, name: &'static str) -> Option<u64> {
        let class = self.type_of(object)?;
        let (minor, flags) = (self.layout.minor, self.field(class, TYPE_FLAGS)?);
        if minor <= 10 || flags & HAS_MANAGED_DICT == 0 {
            let offset = self.field(class, TYPE_DICT_OFFSET).filter(|&it| it as i64 > 0)?;
            let dict = self.pages.pointer(object, offset)?;
            return self.lookup(dict, name);
        }
        // Until something asks for its `__dict__`, an instance has only values for its class's keys.
        let before = if self.layout.is_free_threaded() { 8 } else { 24 };
        let dict: u64 = self.pages.value(object.wrapping_sub(before))?;
        let values = match minor {
            12 if dict % 2 == 1 => dict.wrapping_add(1),
            _ if dict != 0 => return self.lookup(dict, name),
            11 => self.pages.value(object.wrapping_sub(32))?,
            _ if flags & HAS_INLINE_VALUES == 0 => return None,
            _ => object.wrapping_add(self.pages.word(class, self.layout.type_size)?),
        };
        // `ht_cached_keys`
        let keys = self.field(
            class,
            if minor == 11 {
                872
            } else if minor < 15 {
                880
            } else {
                888
            },
        )?;
        let items = self.entries(keys, Some(values).filter(|&values| values != 0)?)?;
        self.find(&items, name)
    }

    fn find(&mut self, items: &[(u64, u64)], name: &'static str) -> Option<u64> {
        let hint = self.last_places.get(name).copied().filter(|&place| place < items.len());
        let place = hint.into_iter().chain(0..items.len()).find(|&place| {
            let (key, value) = items[place];
            value != 0
                && self.len(key) == Some(name.len() as u64)
                && self.string(key).is_some_and(|key| key.as_bytes() == name.as_bytes())
        })?;
        self.last_places.insert(name, place);
        Some(items[place].1)
    }

    /// `keys` is a `PyDictKeysObject`. If `values` is null, that has them too.
    fn entries(&mut self, keys: u64, values: u64) -> Option<Vec<(u64, u64)>> {
        let head: [u64; 5] = self.pages.value(keys)?;
        let (first, count, has_hashes) = match (self.layout.minor, head[1]) {
            (..=10, slots) => {
                let index_bytes = if slots <= 0xff {
                    1
                } else if slots <= 0xffff {
                    2
                } else {
                    4
                };
                (slots.checked_mul(index_bytes)?.checked_add(40)?, head[4], true)
            }
            (_, sizes) => {
                let [_, index_bits, kind, ..] = sizes.to_le_bytes();
                (32 + (1 << (index_bits % 32)), head[3], kind == 0)
            }
        };
        let words = 2 + usize::from(has_hashes);
        let bytes = self
            .pages
            .bytes(keys.wrapping_add(first), 8 * words * count.min(MAX_ITEMS) as usize)?;
        let pairs = bytes.chunks_exact(8 * words).map(|entry| {
            let [key, value] = bytemuck::pod_read_unaligned(&entry[entry.len() - 16..]);
            (key, value)
        });
        if values == 0 {
            return Some(pairs.collect());
        }
        // From 3.13 the values begin with their capacity.
        let (values, capacity) = match self.layout.minor {
            ..=12 => (values, MAX_SHARED_KEYS),
            _ => (values.wrapping_add(8), self.pages.value::<u8>(values)?.into()),
        };
        let with_value =
            |(index, (key, _)): (u64, _)| Some((key, self.pages.word(values, 8 * index)?));
        (0..).zip(pairs).take(capacity).map(with_value).collect()
    }
}

/// It compares with text, and is cheap to copy.
#[derive(Clone, PartialEq)]
pub struct TypeName(Rc<str>);

impl TypeName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl PartialEq<&str> for TypeName {
    fn eq(&self, other: &&str) -> bool {
        self.as_str() == *other
    }
}
