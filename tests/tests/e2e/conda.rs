//! Runtimes that Debian lacks. `cargo xtask test` installs them and runs these if it has micromamba.

use perfns_tests::{Fixture, Scratch};

const C_SHARP: &str = "static class Hot {
    [System.Runtime.CompilerServices.MethodImpl(System.Runtime.CompilerServices.MethodImplOptions.NoInlining)]
    static int HotSharp(int x) { for (int i = 0; i < 100000; i++) x = x * 31 + i; return x; }
    static void Main() { for (int x = 0; System.Environment.CpuUsage.UserTime.TotalSeconds < 2;) x = HotSharp(x); }
}";

#[test]
#[ignore = "needs conda-forge"]
fn dotnet_is_named_with_its_documented_flag() {
    let scratch = Scratch::new();
    let root = format!("{}/lib/dotnet", prefix());
    scratch.write("Hot.cs", C_SHARP);
    scratch.write(
        "Hot.runtimeconfig.json",
        r#"{"runtimeOptions":{"framework":{"name":"Microsoft.NETCore.App","version":"10.0.0"}}}"#,
    );
    let dotnet = format!(
        "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1 DOTNET_EnableDiagnostics_IPC=0 {root}/dotnet"
    );
    scratch.sh(&format!(
        "{dotnet} {root}/sdk/*/Roslyn/bincore/csc.dll -optimize -warnaserror -out:Hot.dll Hot.cs \
        $(printf -- '-r:%s ' {root}/shared/Microsoft.NETCore.App/*/System.Private.CoreLib.dll); mkdir tmp"
    ));

    let script = format!(
        "unshare -m sh -ec 'mount --bind tmp /tmp; cd /tmp; DOTNET_PerfMapEnabled=1 {dotnet} Hot.dll'"
    );
    scratch.sh("mv Hot.dll Hot.runtimeconfig.json tmp");
    let samples = scratch.record("-F 499", &script).samples();
    samples.assert_share(80, "the leaf is named", |sample| sample.frames[0].symbol.is_some());
    samples.assert_share(60, "the hot method runs", |sample| {
        sample.frames[0].name().contains("HotSharp")
    });
}

#[test]
#[ignore = "needs conda-forge"]
fn a_stripped_position_independent_program_of_a_new_go_is_named_with_each_linker() {
    let go =
        format!("CC=gcc CGO_ENABLED=1 GOTOOLCHAIN=local {}/bin/go build -buildmode=pie", prefix());
    for linker in ["lld", "bfd"] {
        let scratch = Scratch::new();
        let flags = format!("-ldflags='-s -w -linkmode=external -extldflags=-fuse-ld={linker}'");
        scratch.install("app", &Fixture::new(&go, "hot.go").flags(&flags));
        let samples = scratch.record("", "./app 150").samples();
        samples
            .of("go")
            .assert_share(80, "main.hot runs", |sample| sample.leaf().name() == "main.hot");
    }
}

fn prefix() -> String {
    std::env::var("PERFNS_CONDA").expect("this test needs PERFNS_CONDA: use `cargo xtask test`")
}
