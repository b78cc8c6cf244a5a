//! The processors that perfns is built for.

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Arch {
    #[value(name = "x86_64")]
    X86_64,
    Aarch64,
}

impl Arch {
    pub const HOST: Self = if cfg!(target_arch = "aarch64") { Self::Aarch64 } else { Self::X86_64 };

    pub fn name(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::Aarch64 => "aarch64",
        }
    }

    pub fn in_debian(self) -> &'static str {
        match self {
            Self::X86_64 => "amd64",
            Self::Aarch64 => "arm64",
        }
    }

    /// How the names of its compilers begin, and its libraries' folder.
    pub fn triple(self) -> String {
        format!("{}-linux-gnu", self.name())
    }

    pub fn in_rust(self) -> String {
        format!("{}-unknown-linux-gnu", self.name())
    }
}
