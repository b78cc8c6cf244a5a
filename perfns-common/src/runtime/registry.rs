//! Lists the walkers. All that exists once for each of them is generated from that list.

use bytemuck::Zeroable;

use super::{Placement, Records, Sampled, Walker};

/// Calls the macro `$then` with each walker's id and folder.
#[macro_export]
macro_rules! with_walkers {
    ($then:ident) => {
        $then! {
            Python: python,
            HotSpot: hotspot,
            V8: v8,
            Ruby: ruby,
            Php: php,
            Labels: labels,
        }
    };
}

macro_rules! define_ids {
    ($($id:ident: $folder:ident,)*) => {
        /// Its number is the place of the walker's program in the array of programs.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum WalkerId {
            $($id,)*
        }

        impl WalkerId {
            pub const ALL: [Self; Self::COUNT] = [$(Self::$id,)*];
            pub const COUNT: usize = [$(Self::$id,)*].len();
            /// A bit for each walker that needs no description, and so runs on every thread.
            pub const SELF_SUFFICIENT: u32 =
                0 $(| (!<super::$folder::Walker as Walker>::NEEDS_DESCRIPTION as u32) << Self::$id as u32)*;

            /// The end of its programs' names.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$id => stringify!($folder),)*
                }
            }

            pub fn placement(self) -> Placement {
                match self {
                    $(Self::$id => <super::$folder::Walker as Walker>::PLACEMENT,)*
                }
            }

            /// Runs the walker outside eBPF, with fresh working memory. Returns whether it found frames.
            pub fn run(self, sampled: &impl Sampled, records: &mut Records<'_>) -> bool {
                match self {
                    $(Self::$id => run::<super::$folder::Walker>(self, sampled, records),)*
                }
            }
        }
    };
}

with_walkers!(define_ids);

impl WalkerId {
    pub fn from_number(number: u8) -> Option<Self> {
        Self::ALL.get(usize::from(number)).copied()
    }

    pub fn needs_description(self) -> bool {
        Self::SELF_SUFFICIENT >> self as u32 & 1 == 0
    }
}

fn run<W: Walker>(id: WalkerId, sampled: &impl Sampled, records: &mut Records<'_>) -> bool {
    let mut walker = <W as Zeroable>::zeroed();
    walker.find_thread(sampled, records.walk.start.thread_pointer)
        && records.fill(id as u8, &mut walker, sampled)
}
