//! .NET's methods and lines. These need conda-forge.

use perfns_tests::{Sample, Scratch};

use super::{Program, assert_no_stale_name};

const TOTAL: &str = "Shop.Cart<TItem>.Total";
const SETTINGS: &str = "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1 DOTNET_EnableDiagnostics_IPC=0";

/// `sdk` builds it, and `runtime` runs it. Both are conda's folders.
fn program(sdk: &str, runtime: &str, compiler_flags: &str, settings: &str) -> Program {
    let scratch = Scratch::new();
    scratch.write("Shapes.cs", include_str!("../../../workloads/Shapes.cs"));
    let framework = r#"{"name":"Microsoft.NETCore.App","version":"8.0.0"}"#;
    scratch.write(
        "job/Shapes.runtimeconfig.json",
        format!(r#"{{"runtimeOptions":{{"rollForward":"Major","framework":{framework}}}}}"#),
    );
    scratch.sh(&format!(
        "{SETTINGS} {sdk}/lib/dotnet/dotnet {sdk}/lib/dotnet/sdk/*/Roslyn/bincore/csc.dll -optimize -warnaserror \
        -warn:9999 {compiler_flags} -out:job/Shapes.dll Shapes.cs \
        $(printf -- '-r:%s ' {runtime}/lib/dotnet/shared/Microsoft.NETCore.App/*/System.*.dll)"
    ));
    let command = format!("{SETTINGS} {settings} {runtime}/lib/dotnet/dotnet Shapes.dll");
    Program { scratch, file: "Shapes.cs", burn: "Shop.Work.Burn", command }
}

#[track_caller]
pub fn assert_reads_each_shape(sdk: &str) {
    for (pdb, settings) in [("portable", ""), ("embedded", "DOTNET_TieredCompilation=0")] {
        program(sdk, sdk, &format!("-debug:{pdb}"), settings).assert_has_shapes(&[
            ("plain", &[TOTAL, "Shop.Program.Main"]),
            ("deep", &[TOTAL, "Shop.Cart<TItem>.Deep"]),
            ("async", &[TOTAL, "Shop.Cart<TItem>.Checkout"]),
            ("listed", &[TOTAL, "Shop.Program.<Main>b__0"]),
        ]);
    }
}

#[track_caller]
pub fn assert_has_waits_and_no_stale_name(sdk: &str) {
    let program = program(sdk, sdk, "-debug:portable", "");
    program.assert_has_waits("waits plain", &["lock", "timer"]);
    assert_no_stale_name(&program.record("-g", 300, "reuse"), 5);
}

/// Such a runtime has no contract descriptor that leads to the JIT's code.
#[track_caller]
pub fn assert_is_whole_with_a_perf_map(sdk: &str, runtime: &str) {
    let settings = "DOTNET_PerfMapEnabled=1";
    let samples = program(sdk, runtime, "", settings).record("-g", 400, "listed").of("listed");
    samples.assert_share(90, "precompiled code is named, among the JIT's", |sample: &Sample| {
        let has =
            |part: &str| sample.stack().iter().filter(|name| name.contains(part)).count() == 1;
        sample.is_complete()
            && has("System.Collections.Generic.List<T>.ForEach")
            && has("::Burn(")
            && has("::Total(")
    });
}
