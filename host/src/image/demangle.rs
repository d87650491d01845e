//! C++ and Rust symbol names, in the form that perf prints.

use std::borrow::Cow;

use cpp_demangle::DemangleOptions;

/// Longer results keep their mangled form: back-references let a short name expand without end.
const LONGEST: usize = 64 * 1024;

/// `name` without parameters, return type or Rust's hash. Any other name comes back unchanged.
pub fn demangle(name: &str) -> Cow<'_, str> {
    demangle_with(name, DemangleOptions::new().no_params().no_return_type())
}

/// As [`demangle`], with the parameters that tell C++ overloads apart.
pub fn demangle_with_parameters(name: &str) -> Cow<'_, str> {
    demangle_with(name, DemangleOptions::new().no_return_type())
}

fn demangle_with(name: &str, options: DemangleOptions) -> Cow<'_, str> {
    if !name.starts_with("_Z") && !name.starts_with("_R") {
        return Cow::Borrowed(name);
    }
    let unversioned = name.split('@').next().unwrap_or(name);
    rust(unversioned).or_else(|| cpp(unversioned, options)).map_or(Cow::Borrowed(name), Cow::Owned)
}

fn rust(name: &str) -> Option<String> {
    // A C++ variable's name is a valid legacy Rust name too, but lacks the closing hash.
    let bare = if name.starts_with("_R") {
        name.split('.').next()?
    } else {
        let end = name
            .rmatch_indices("17h")
            .map(|(at, _)| at + 20)
            .find(|&end| name.get(end - 17..end).is_some_and(|hash| hash.ends_with('E')))?;
        &name[..end]
    };
    let text = format!("{:#}", rustc_demangle::try_demangle(bare).ok()?);
    (text.len() <= LONGEST).then_some(text)
}

fn cpp(name: &str, options: DemangleOptions) -> Option<String> {
    // perf drops the suffix of a clone, such as `.cold` or `.isra.0`.
    let symbol = cpp_demangle::Symbol::new(name.split('.').next()?).ok()?;
    let mut text = Bounded(String::new());
    symbol.structured_demangle(&mut text, &options).ok()?;
    Some(text.0)
}

struct Bounded(String);

impl std::fmt::Write for Bounded {
    fn write_str(&mut self, piece: &str) -> std::fmt::Result {
        self.0.push_str(piece);
        if self.0.len() > LONGEST { Err(std::fmt::Error) } else { Ok(()) }
    }
}
