//! Tells the JVM's way of calling methods from the work that it does for them.

use crate::runtimes::language::Role;

/// How the names begin of the native functions that only pass a call on.
const GATEWAYS: &str = "JavaCalls:: jni_invoke_ jni_Call jni_NewObject thread_entry thread_native_entry \
    Thread::call_run JavaThread::run JavaThread::thread_main_inner Reflection::invoke_ invoke( \
    JVM_InvokeMethod JVM_NewInstanceFromConstructor";

pub fn role(name: &str) -> Role {
    let is_gateway = name == "invoke" || GATEWAYS.split(' ').any(|start| name.starts_with(start));
    if is_gateway { Role::Gateway } else { Role::Other }
}

/// Stubs, and the methods that the JVM makes for lambdas and method handles. Java's own stack traces
/// leave them out too.
pub fn is_generated(method: &str) -> bool {
    let of_handle = |class: &str| {
        class.starts_with("LambdaForm$")
            || class.contains("$Holder.")
            || class.starts_with("MethodHandle.linkTo")
            || class.starts_with("MethodHandle.invokeBasic")
    };
    method.starts_with('[')
        || method == "jdk.internal.vm.Continuation.enterSpecial"
        || method.contains("$$Lambda.")
        || method.strip_prefix("java.lang.invoke.").is_some_and(of_handle)
}
