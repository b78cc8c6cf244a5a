//! The runtimes that can write a perf map.

use crate::sys::Text;

/// A runtime that can write a perf map.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Runtime {
    Node,
    Java,
    Python,
    DotNet,
}

impl Runtime {
    /// The runtime that a program or library of this name belongs to.
    pub fn of_file(name: &Text) -> Option<Self> {
        const PREFIXES: [(&str, Runtime); 8] = [
            ("node", Runtime::Node),
            ("libnode.", Runtime::Node),
            ("libjvm.", Runtime::Java),
            ("java", Runtime::Java),
            ("python", Runtime::Python),
            ("libpython", Runtime::Python),
            ("libcoreclr.", Runtime::DotNet),
            ("dotnet", Runtime::DotNet),
        ];
        PREFIXES
            .iter()
            .find(|(prefix, _)| name.as_bytes().starts_with(prefix.as_bytes()))
            .map(|(_, runtime)| *runtime)
    }

    /// How to make it write a perf map.
    pub fn advice(self) -> &'static str {
        match self {
            Self::Node => {
                "run node with --perf-basic-prof or --perf-prof, and --interpreted-frames-native-stack"
            }
            Self::Java => {
                "run java with -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit -XX:+PreserveFramePointer, or run `jcmd PID Compiler.perfmap` while recording"
            }
            Self::Python => "run Python 3.12 or later with -X perf, or set PYTHONPERFSUPPORT=1",
            Self::DotNet => "set DOTNET_PerfMapEnabled=1",
        }
    }
}
