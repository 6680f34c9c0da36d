//! Takes from the source's text the names that no compiler passes on.

use ferry_host_rt::observe::Source;

/// The text of a line, with those that continue it.
pub fn statement(source: &Source) -> Option<String> {
    let is_file = std::fs::metadata(&source.file).is_ok_and(|found| found.is_file());
    let text = is_file.then(|| std::fs::read(&source.file).ok())??;
    let mut statement = String::new();
    for line in String::from_utf8_lossy(&text).lines().skip(source.line.checked_sub(1)? as usize) {
        let Some(start) = line.trim().strip_suffix(['\\', '&']) else {
            return Some(statement + line.trim());
        };
        statement += start;
    }
    None
}

/// A symbol's name as the source has it.
pub fn readable(name: &str) -> String {
    let name = name.split("_decl_tgt_ref_ptr").next().unwrap_or(name);
    // flang separates a name from its scopes with capital letters.
    match name
        .strip_prefix("_Q")
        .and_then(|scoped| scoped.rsplit(|one: char| one.is_ascii_uppercase()).next())
    {
        Some(own) => own.into(),
        None if name.starts_with("_Z") => addr2line::demangle_auto(name.into(), None).into(),
        None => name.into(),
    }
}

/// `s.p[0:n]` becomes `s.p`, and `rows[i][0:n]` becomes `rows[i]`.
pub fn without_section(mut name: &str) -> &str {
    while let Some(open) = name.ends_with([']', ')']).then(|| opening(name)).flatten()
        && name[open..].contains(':')
        && open > 0
    {
        name = &name[..open];
    }
    name
}

/// Where the bracket that ends the text opens.
fn opening(text: &str) -> Option<usize> {
    let mut depth = 0;
    text.rfind(|character| {
        depth +=
            i32::from(matches!(character, ']' | ')')) - i32::from(matches!(character, '[' | '('));
        depth == 0
    })
}

/// The operand with which the text ends, such as `a[i].p`.
fn last_operand(text: &str) -> Option<&str> {
    let (text, mut start) = (text.trim_end(), text.trim_end().len());
    loop {
        let before = &text[..start];
        start = match before.chars().next_back() {
            Some(']') => opening(before)?,
            Some('>') if before.ends_with("->") => start - 2,
            Some(last) if last.is_alphanumeric() || "_.%".contains(last) => start - last.len_utf8(),
            _ => {
                return Some(&text[start..]).filter(|operand| {
                    operand.starts_with(|first: char| first.is_alphabetic() || first == '_')
                });
            }
        };
    }
}

/// What a statement stores an allocation in.
pub fn assigned(statement: &str) -> Option<String> {
    let call = statement.rfind("alloc").unwrap_or(statement.len());
    last_operand(&statement[..statement[..call].rfind('=')?]).map(Into::into)
}

/// What a statement subscripts, if that is one thing, or one member of `holder`.
pub fn dereferenced(statement: &str, holder: Option<&str>) -> Option<String> {
    let subscripted =
        statement.match_indices('[').filter_map(|(at, _)| last_operand(&statement[..at]));
    let is_member = |operand: &&str| {
        holder.is_none_or(|holder| {
            operand.strip_prefix(holder).is_some_and(|rest| rest.starts_with(['.', '-', '[']))
        })
    };
    let mut operands = subscripted.filter(is_member);
    let first = operands.next()?;
    operands.all(|other| other == first).then(|| first.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sections_go_and_subscripts_stay() {
        let names = ["a", "s.p[0:n]", "rows[i][0:n[i]]", "m[0:2][0:3]", "v(1:n)", "[:]"];
        assert_eq!(names.map(without_section), ["a", "s.p", "rows[i]", "m", "v", "[:]"]);
    }

    #[test]
    fn symbols_are_demangled() {
        let names = ["_QMstateEviscosity", "_ZN4grid5cellsE", "x_decl_tgt_ref_ptr", "a"];
        assert_eq!(names.map(readable), ["viscosity", "grid::cells", "x", "a"]);
    }

    #[test]
    fn names_come_from_statements() {
        assert_eq!(assigned("int n = 1, *p = (int *)omp_target_alloc(4, 0);").unwrap(), "p");
        assert_eq!(assigned("s->d[k] = omp_target_alloc(4, 0);").unwrap(), "s->d[k]");
        assert_eq!(assigned("return omp_target_alloc(4, 0);"), None);
        let statement = "for (i = 0; i < v.n; i++) out[i] = v.values[i];";
        assert_eq!(dereferenced(statement, Some("v")).unwrap(), "v.values");
        assert_eq!(dereferenced(statement, None), None);
    }
}
