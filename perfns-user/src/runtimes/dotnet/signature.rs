//! Spells the types in a signature as C# does.

use super::metadata::unsigned;

const MAX_DEPTH: u32 = 32;
/// A calling convention with this bit is followed by the number of the method's type parameters.
const IS_GENERIC: u32 = 0x10;
/// ReadyToRun's prefix for a type of another assembly.
pub const OF_OTHER_ASSEMBLY: u8 = 0x3f;
pub const GENERIC_INSTANCE: u8 = 0x15;
/// By their codes.
const PRIMITIVES: [&str; 15] = [
    "", "void", "bool", "char", "sbyte", "byte", "short", "ushort", "int", "uint", "long", "ulong",
    "float", "double", "string",
];

type NameOf<'a> = &'a mut dyn FnMut(u32) -> Option<String>;

pub struct Signature<'a> {
    pub rest: &'a [u8],
    /// Gives the name of the type with a coded row. Without it, types are skipped and not spelled.
    pub name_of: Option<NameOf<'a>>,
}

impl Signature<'_> {
    pub fn number(&mut self) -> Option<u32> {
        unsigned(&mut self.rest)
    }

    /// Takes a method's signature, and returns such as `(int, string)`.
    pub fn parameters(&mut self, depth: u32) -> Option<String> {
        if self.number()? & IS_GENERIC != 0 {
            self.number()?;
        }
        let count = self.number()?;
        self.next_type(depth)?;
        Some(format!("({})", self.types(count, depth)?))
    }

    pub fn types(&mut self, count: u32, depth: u32) -> Option<String> {
        if self.name_of.is_none() {
            return (0..count).try_fold(String::new(), |_, _| self.next_type(depth));
        }
        Some((0..count).map(|_| self.next_type(depth)).collect::<Option<Vec<_>>>()?.join(", "))
    }

    pub fn next_type(&mut self, depth: u32) -> Option<String> {
        let depth = Some(depth + 1).filter(|&depth| depth <= MAX_DEPTH)?;
        Some(match *self.rest.split_off_first()? {
            code @ 1..=0x0e => PRIMITIVES[usize::from(code)].into(),
            0x0f => self.next_type(depth)? + "*",
            0x10 => format!("ref {}", self.next_type(depth)?),
            0x11 | 0x12 => {
                let row = self.number()?;
                self.name_of.as_mut().map_or(Some(String::new()), |name_of| name_of(row))?
            }
            0x13 | 0x3b => format!("!{}", self.number()?),
            0x14 => self.array(depth)?,
            GENERIC_INSTANCE => {
                let (name, count) = (self.next_type(depth)?, self.number()?);
                let arguments = self.types(count, depth)?;
                if self.name_of.is_some() { format!("{name}<{arguments}>") } else { name }
            }
            0x16 => "TypedReference".into(),
            0x18 => "nint".into(),
            0x19 => "nuint".into(),
            0x1b => format!("delegate*{}", self.parameters(depth)?),
            0x1c | 0x3e => "object".into(),
            0x1d => self.next_type(depth)? + "[]",
            0x1e => format!("!!{}", self.number()?),
            // These only qualify the type after them.
            0x1f | 0x20 | OF_OTHER_ASSEMBLY => self.number().and_then(|_| self.next_type(depth))?,
            0x3d | 0x41 | 0x45 => self.next_type(depth)?,
            _ => return None,
        })
    }

    /// One of several dimensions, which may have sizes and lower bounds.
    fn array(&mut self, depth: u32) -> Option<String> {
        let (element, rank) = (self.next_type(depth)?, self.number()?);
        for _ in 0..2 {
            (0..self.number()?).try_for_each(|_| self.number().map(drop))?;
        }
        Some(format!("{element}[{}]", ",".repeat(rank.clamp(1, MAX_DEPTH) as usize - 1)))
    }
}
