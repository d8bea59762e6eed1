//! The conventions of each runtime: where its libraries are, and how it names its functions.
//!
//! A profile does not say which runtime a frame is from, so every runtime's conventions are tried on every frame.
//! The page compares functions by itself, so `page/tree.js` repeats the rule for qualified names.

use podspy_api::Runtime;

/// The states of a goroutine that waits for nothing but a CPU.
pub const AWAKE_STATES: [&str; 2] = ["running", "runnable"];
/// The note on a dump of Go that lacks a part begins so. Such a dump is compared with no other.
pub const CUT_SHORT: &str = "the dump is cut short";
/// The frame that holds the CPU time of a JVM's collector, which its threads' clocks give and no sample.
pub const JVM_COLLECTOR: &str = "[JVM: GC]";

struct Conventions {
    /// Packages are installed in these folders, so a path is shown from there on.
    package_folders: &'static [&'static str],
    /// Other folders that hold no code of the app's own, wherever they are in a path.
    library_folders: &'static [&'static str],
    /// How other paths that are not the app's own begin.
    library_prefixes: &'static [&'static str],
    /// Recognises library code that no folder gives away, by its function's name and its file.
    is_library: fn(&str, &str) -> bool,
    /// Whether the functions in this file have their package in their names, so that the file need not be shown.
    has_qualified_names: fn(&str) -> bool,
    /// The sample types that count threads, or whatever the runtime has in their place.
    thread_counts: &'static [&'static str],
}

const NONE: Conventions = Conventions {
    package_folders: &[],
    library_folders: &[],
    library_prefixes: &[],
    is_library: |_, _| false,
    has_qualified_names: |_| false,
    thread_counts: &[],
};

/// Package managers put the scripts that start a server in `bin`, and the sampler's dumps count `threads`.
const COMMON: Conventions = Conventions {
    library_folders: &["/vendor/"],
    library_prefixes: &["/usr/bin/", "/usr/local/bin/"],
    thread_counts: &["threads"],
    ..NONE
};

fn conventions(runtime: Runtime) -> &'static Conventions {
    match runtime {
        Runtime::Ruby => &Conventions {
            package_folders: &["/gems/"],
            library_folders: &["/lib/ruby/", "/ruby/vendor_ruby/"],
            library_prefixes: &["/usr/local/bundle/", "<internal:"],
            ..NONE
        },
        Runtime::Python => &Conventions {
            package_folders: &["/site-packages/", "/dist-packages/"],
            library_folders: &["/lib/python3"],
            library_prefixes: &["<frozen "],
            is_library: is_python_launcher,
            thread_counts: &["tasks"],
            ..NONE
        },
        Runtime::Go => &Conventions {
            package_folders: &["/pkg/mod/"],
            is_library: is_go_library,
            has_qualified_names: is_go_file,
            thread_counts: &["goroutine", "goroutineleak"],
            ..NONE
        },
        // Composer's packages are in `vendor`, which all runtimes share. Symfony generates code into its cache.
        Runtime::Php => &Conventions {
            library_folders: &["/wp-includes/", "/wp-admin/", "/var/cache/prod/"],
            library_prefixes: &["/usr/share/php/", "/usr/local/lib/php/"],
            ..NONE
        },

        Runtime::Node => &Conventions { package_folders: &["/node_modules/"], library_prefixes: &["node:"], ..NONE },

        Runtime::Jvm => &Conventions { is_library: is_jvm_library, has_qualified_names: is_jvm_file, ..NONE },

        // A frame's file is the path of its library, or the bare name of its program.
        Runtime::Native => &Conventions { is_library: is_native_library, ..NONE },
        Runtime::Unknown(_) => &NONE,
    }
}

fn all_conventions() -> impl Iterator<Item = &'static Conventions> {
    Runtime::ALL.into_iter().map(conventions).chain([&COMMON])
}

/// Tells the code of libraries, frameworks and the language from the app's own.
pub(crate) fn is_library(name: &str, file: &str) -> bool {
    if file.is_empty() {
        // A frame with no file is a method in C, unless it stands for no code at all, as [GC] does.
        return !name.starts_with('[');
    }
    all_conventions().any(|conventions| {
        conventions.package_folders.iter().chain(conventions.library_folders).any(|folder| file.contains(folder))
            || conventions.library_prefixes.iter().any(|prefix| file.starts_with(prefix))
            || (conventions.is_library)(name, file)
    })
}

/// Drops the folder that packages are installed in, which says nothing about the code.
pub(crate) fn short_path(path: &str) -> &str {
    let mut folders = all_conventions().flat_map(|conventions| conventions.package_folders);
    folders.find_map(|folder| path.rsplit_once(folder)).map_or(path, |(_, rest)| rest)
}

pub(crate) fn has_qualified_names(file: &str) -> bool {
    all_conventions().any(|conventions| (conventions.has_qualified_names)(file))
}

pub(crate) fn counts_threads(sample_type: &str) -> bool {
    all_conventions().any(|conventions| conventions.thread_counts.contains(&sample_type))
}

/// pip puts a script such as `gunicorn` in the `bin` of a virtual environment, which may be anywhere.
fn is_python_launcher(name: &str, file: &str) -> bool {
    name == "<module>" && file.rsplit_once("/bin/").is_some_and(|(_, script)| !script.contains(['/', '.']))
}

/// Go's standard packages are listed, since a path that `-trimpath` has cut does not tell them from a module.
const GO_PACKAGES: &str = "archive bufio bytes cmp compress container context crypto database debug embed encoding \
    errors expvar flag fmt go hash html image index internal io iter log maps math mime net os path plugin reflect \
    regexp runtime slices sort strconv strings sync syscall testing text time unicode unique vendor weak";

fn is_go_file(file: &str) -> bool {
    file.ends_with(".go") || file.ends_with(".s") || file == "<autogenerated>"
}

fn is_go_library(name: &str, file: &str) -> bool {
    if !is_go_file(file) {
        return false;
    }
    let package = name.split(['/', '.']).next().unwrap_or_default();
    // The runtime holds the bodies of other packages' functions, such as `time.Sleep`.
    let is_in_its_folder = file.contains(&format!("{package}/")) || file.contains("runtime/");
    let is_standard = GO_PACKAGES.split(' ').any(|known| known == package) && is_in_its_folder;
    let is_versioned_module = file.contains("@v");
    let is_assembly_or_generated = !file.ends_with(".go");
    is_standard || is_versioned_module || is_assembly_or_generated
}

/// The packages of the JDK, of the JVM's other languages, and of the frameworks and drivers that most servers use.
const JVM_PACKAGES: &str = "java javax jdk sun com.sun jakarta kotlin kotlinx scala groovy clojure akka ch.qos.logback \
    com.fasterxml com.google.common com.google.gson com.google.protobuf com.mongodb com.mysql com.zaxxer io.grpc io.ktor \
    io.lettuce io.micrometer io.micronaut io.netty io.opentelemetry io.quarkus io.reactivex io.undertow io.vertx \
    net.bytebuddy okhttp3 okio oracle org.apache org.codehaus org.eclipse org.glassfish org.hibernate org.jboss \
    org.postgresql org.slf4j org.springframework org.xnio reactor redis.clients software.amazon";

/// A frame's file is its source where that is known, and otherwise its class.
fn is_jvm_file(file: &str) -> bool {
    [".class", ".java", ".kt", ".scala", ".groovy", ".clj"].iter().any(|extension| file.ends_with(extension))
}

fn is_jvm_library(name: &str, file: &str) -> bool {
    let is_in = |package: &str| name.strip_prefix(package).is_some_and(|rest| rest.starts_with('.'));
    // Lambdas' adapters and proxies are generated in the app's own packages.
    let is_generated = || ["$$Lambda.", "CGLIB$$"].iter().any(|mark| name.contains(mark));
    is_jvm_file(file) && (JVM_PACKAGES.split(' ').any(is_in) || is_generated())
}

/// Whether a mapped file is a process's program, and not one of its libraries.
pub(crate) fn is_program(path: &str) -> bool {
    path.starts_with('/') && !is_shared_object(path)
}

fn is_shared_object(path: &str) -> bool {
    path.rsplit('/').next().is_some_and(|name| name.ends_with(".so") || name.contains(".so."))
}

/// The namespaces of Rust's and C++'s own libraries, and of those that run most of their servers.
const NATIVE_NAMESPACES: &str = "__gnu_cxx __rustc absl actix_http actix_rt actix_server actix_web alloc asio axum boost \
    core folly futures_util h2 hashbrown hyper hyper_util mio node rayon rayon_core std tokio tonic tower tower_http v8";
/// These are installed anywhere, and hold a runtime that perf events see in place of the app's code.
const VIRTUAL_MACHINES: [&str; 3] = ["/libjvm.so", "/libcoreclr.so", "/libclrjit.so"];
/// What the C library puts around `main` and around a thread's function, when it is linked into the program.
const C_STARTERS: [&str; 6] = ["_start", "clone", "clone3", "start_thread", "libc_start_main_stage2", "[PLT]"];
const LIBRARY_FOLDERS: [&str; 5] = ["/lib/", "/lib64/", "/usr/", "/opt/conda/", "/nix/store/"];

fn is_native_library(name: &str, file: &str) -> bool {
    if is_shared_object(file) {
        return LIBRARY_FOLDERS.iter().any(|folder| file.starts_with(folder))
            || VIRTUAL_MACHINES.iter().any(|library| file.ends_with(library))
            || name == "[PLT]";
    }
    // A program's file is its bare name.
    if file.contains(['/', '<']) || [".rb", ".py", ".go", ".s"].iter().any(|source| file.ends_with(source)) {
        return false;
    }
    // `<T as Trait>::method` is the code of whoever owns `T`.
    let namespace = name.trim_start_matches(['<', '&']).split_once("::").map(|(namespace, _)| namespace);
    let is_in_known_namespace = namespace.is_some_and(|it| NATIVE_NAMESPACES.split(' ').any(|known| known == it));
    // C reserves names that begin with two underscores for its implementation.
    is_in_known_namespace || C_STARTERS.contains(&name) || name.starts_with("__") || file == "[vdso]"
}

#[cfg(test)]
mod tests {
    use super::is_library;

    #[test]
    fn installed_code_is_a_librarys_and_the_rest_is_the_apps() {
        for (name, file) in [
            ("Rack::Head#call", "/usr/local/bundle/gems/rack-3.1.0/lib/rack/head.rb"),
            ("Array#map", ""),
            ("handle", "/app/node_modules/express/lib/router/layer.js"),
            ("listOnTimeout", "node:internal/timers"),
            (r"Illuminate\Routing\Router::dispatch", "/app/vendor/laravel/framework/src/Illuminate/Routing/Router.php"),
            ("WP_Hook::apply_filters", "/var/www/html/wp-includes/class-wp-hook.php"),
            ("PDOStatement::execute", ""),
            ("tokio::runtime::task::raw::poll", "shop-1.4"),
            ("dgemm_kernel", "/opt/conda/lib/libopenblas.so.0"),
            ("<module>", "/app/.venv/bin/gunicorn"),
            ("Kernel#tap", "<internal:kernel>"),
            ("loads", "/usr/lib/python3.11/json/__init__.py"),
            ("net/http.(*conn).serve", "/usr/local/go/src/net/http/server.go"),
            ("runtime.mallocgc", "runtime/malloc.go"),
            ("internal/poll.runtime_pollWait", "runtime/netpoll.go"),
            ("sync.runtime_SemacquireWaitGroup", "/usr/local/go/src/runtime/sema.go"),
            ("time.Sleep", "runtime/time.go"),
            ("k8s.io/client-go/rest.(*Request).Do", "k8s.io/client-go@v0.34.1/rest/request.go"),
            ("malloc", "/usr/lib/x86_64-linux-gnu/libc.so.6"),
            ("dgemm_kernel", "/app/.venv/lib/python3.13/site-packages/numpy.libs/libopenblas.so"),
            ("clock_gettime", "[vdso]"),
            ("G1ParScanThreadState::trim_queue", "/opt/java/openjdk/lib/server/libjvm.so"),
            ("v8::internal::Scavenger::Process", "node"),
            ("__libc_start_main", "shop"),
            ("tokio::runtime::task::raw::poll", "shop"),
            ("<alloc::vec::Vec as core::ops::drop::Drop>::drop", "shop"),
            ("std::vector::push_back", "shop"),
            ("java.util.HashMap.get", "java/util/HashMap.java"),
            ("org.apache.catalina.core.StandardHostValve.invoke", "org/apache/catalina/core/StandardHostValve.class"),
            ("shop.Cart$$Lambda.run", "shop/Cart$$Lambda.class"),
        ] {
            assert!(is_library(name, file), "{name}");
        }
        for (name, file) in [
            ("Cart#total", "/app/lib/cart.rb"),
            ("[GC]", ""),
            ("(anonymous:12)", "/app/server.js"),
            (r"App\Cart::__construct", "/app/src/Cart.php"),
            ("shop_price", "/var/www/html/wp-content/plugins/shop/shop.php"),
            ("<module>", "/app/bin/report.py"),
            ("<shop::Cart as core::fmt::Display>::fmt", "shop"),
            ("shop+0x4a2f0", "shop"),
            ("price", "/app/plugins/libpricing.so"),
            ("__init__", "cart.py"),
            ("main.run", "/src/main.go"),
            ("shop/internal/cart.Total", "shop/internal/cart/cart.go"),
            ("shop/runtime.Start", "shop/runtime/start.go"),
            ("go.example/shop.Run", "/src/shop.go"),
            ("sunrise.Cart.total", "sunrise/Cart.kt"),
            ("Cart.lambda$total$0", "Cart.class"),
        ] {
            assert!(!is_library(name, file), "{name}");
        }
    }
}
