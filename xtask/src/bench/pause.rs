//! How long one sample holds up a thread that is 30 calls deep, as that thread's own clock shows.

use std::env;

use anyhow::Result;
use perfns_tests::Scratch;

use super::profiler::Profiler;
use super::table::{self, Unit};
use super::vms::Tools;
use crate::shell::workspace;
use crate::{packages, test};

pub fn run(runs: usize) -> Result<()> {
    let (scratch, Tools { jdk, node, .. }) = (Scratch::new(), Tools::from_setting()?);
    let sources = workspace().join("tests/workloads");
    scratch.sh(&format!("cp '{}'/[pP]ause.* .", sources.display()));
    scratch.sh(&format!("gcc -O2 -o pause pause.c; {jdk}/javac Pause.java"));
    let (dotnet, compile) = compile_for_dotnet()?;
    let framework = r#"{"name":"Microsoft.NETCore.App","version":"10.0.0"}"#;
    scratch.write(
        "Pause.runtimeconfig.json",
        format!(r#"{{"runtimeOptions":{{"framework":{framework}}}}}"#),
    );
    scratch.sh(&compile);
    let jobs = [
        ("native", "./pause".into(), 1.1),
        ("Python", "/usr/bin/python3 pause.py".into(), 1.4),
        ("Java", format!("{jdk}/java -XX:-UsePerfData Pause"), 1.25),
        ("Node.js", format!("{node}/node pause.js"), 1.4),
        ("Ruby", "ruby pause.rb".into(), 1.5),
        ("PHP", "php pause.php".into(), 1.5),
        (".NET", format!("{dotnet} Pause.dll"), 1.5),
    ];
    let recorders =
        [(Profiler::Perfns, "-g"), (Profiler::Perf, "--call-graph dwarf"), (Profiler::Perf, "")];
    let columns = ["stack", "perfns", "perf", "perf without stacks", "ratio", "target"];
    table::start("The pause of one sample", &columns);
    for (name, job, target) in jobs {
        let pause = |(profiler, flags): (Profiler, &str)| {
            let line =
                format!("{} {flags} -q -e cpu-clock -F 4000 -- {job}", profiler.line("record"));
            scratch.sh(&line).trim().parse().unwrap_or(f64::NAN) / 1e3
        };
        let turns = Vec::from_iter((0..runs).map(|_| recorders.map(pause)));
        let medians = [0, 1, 2].map(|index| table::median(turns.iter().map(|turn| turn[index])));
        let [ours, theirs, bare] = medians.map(|median| format!("{median:.1} µs"));
        let ratio = medians[0] / medians[1];
        let (shown, verdict) = (Unit::Ratio.show(ratio), Unit::Ratio.at_most(ratio, target));
        table::row(&[name, &ours, &theirs, &bare, &shown, &verdict]);
    }
    Ok(())
}

/// The command that runs .NET's programs, and the one that compiles Pause.cs.
pub fn compile_for_dotnet() -> Result<(String, String)> {
    let root = env::var("PERFNS_DOTNET")?;
    let dotnet = format!("env DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1 {root}/dotnet");
    let compile = format!(
        "{dotnet} {root}/sdk/*/Roslyn/bincore/csc.dll -optimize -warnaserror -out:Pause.dll Pause.cs \
        $(printf -- '-r:%s ' {root}/shared/Microsoft.NETCore.App/*/System.*.dll)"
    );
    Ok((dotnet, compile))
}

/// Installs Ruby, PHP and .NET. Returns the setting that says where the last is.
pub fn fetch() -> Result<String> {
    packages::install(&["php-cli", "ruby"])?;
    let root = packages::from_conda("conda", test::CONDA_PACKAGES)?.join("lib/dotnet");
    Ok(format!("PERFNS_DOTNET={}", root.display()))
}
