//! Cuts PTX into templates, and writes them as Rust for `host/cuda/splice.rs` to include.

use std::collections::BTreeMap;

/// What a spliced kernel cannot have: a call (a panic path, say), a stack, or a global.
const FORBIDDEN: [&str; 7] = [
    ".extern", "call", ".local", ".global ", ".const ", "trap", "brx",
];

/// The source of `VERSION`, `TARGET`, `LARGEST_ACCUMULATOR` and `TEMPLATES`, which is sorted by name.
pub fn table(ptx: &str) -> Result<String, String> {
    let mut lines = ptx
        .lines()
        .map(without_comment)
        .filter(|line| !line.is_empty());
    let (mut header, mut templates) = (String::new(), BTreeMap::new());
    let mut accumulator_words = 0;
    while let Some(line) = lines.next() {
        if let Some(version) = line.strip_prefix(".version ") {
            let (major, minor) = version.split_once('.').ok_or("a malformed .version")?;
            header += &format!("pub(super) const VERSION: (i32, i32) = ({major}, {minor});\n");
        } else if line.starts_with(".target ") {
            header += &format!("const TARGET: &str = {line:?};\n");
        } else if let Some(name) = function_name(line) {
            lines.find(|line| *line == "{");
            let mut depth = 1;
            let inside = |line: &&str| {
                depth = depth + line.matches('{').count() - line.matches('}').count();
                depth > 0
            };
            let body: Vec<&str> = lines.by_ref().take_while(inside).collect();
            if name.starts_with("identity_") {
                let results = body.iter().filter_map(|line| numbered(line, " result"));
                accumulator_words = results.count().max(accumulator_words);
            }
            templates.insert(name, template(name, &body, line.contains(".entry"))?);
        } else if line.contains(".extern") {
            return Err(format!("the kernels need an undefined symbol: {line}"));
        }
    }
    let templates: String = templates.into_values().collect();
    Ok(format!(
        "{header}pub(super) const LARGEST_ACCUMULATOR: usize = {accumulator_words} * 8;\n\
         static TEMPLATES: &[Template] = &[\n{templates}];\n"
    ))
}

fn without_comment(line: &str) -> &str {
    let end = line
        .find("//")
        .filter(|&at| !line[at..].starts_with("// hole "));
    line[..end.unwrap_or(line.len())].trim()
}

fn function_name(line: &str) -> Option<&str> {
    let signature = line
        .strip_prefix(".visible .func")
        .or(line.strip_prefix(".visible .entry"))?;
    Some(signature.split('(').next()?.trim())
}

/// The number in a word such as `arg3` or `result0`, and the text around the word.
fn numbered<'a>(line: &'a str, word: &str) -> Option<(&'a str, usize, &'a str)> {
    let (before, rest) = line
        .split_once(word)
        .filter(|_| line.starts_with("mov.b"))?;
    let (number, after) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit())?);
    Some((before, number.parse().ok()?, after))
}

fn template(name: &str, body: &[&str], is_entry: bool) -> Result<String, String> {
    let (mut pieces, mut text, mut wide) = (String::new(), String::new(), BTreeMap::new());
    let mut cut = |text: &mut String, piece: String| {
        pieces += &format!("({:?}, {piece}), ", std::mem::take(text));
    };
    let mut returns_early = false;
    for (index, &line) in body.iter().enumerate() {
        if let Some(word) = FORBIDDEN
            .iter()
            .find(|word| line.starts_with(**word) || line.contains(&format!(" {word}")))
        {
            return Err(format!(
                "`{name}` has `{word}`, so it cannot be spliced: {line}"
            ));
        } else if let Some(hole) = line.strip_prefix("// hole ") {
            let (hole, operand) = hole.split_once(' ').unwrap_or((hole, ""));
            cut(&mut text, format!("Piece::Hole({hole:?}, {operand:?})"));
        } else if let Some((before, number, after)) = numbered(line, " arg") {
            text += before;
            cut(&mut text, format!("Piece::Argument({number})"));
            text += after;
        } else if let Some((before, number, after)) = numbered(line, " result") {
            wide.insert(number, before.contains("64"));
            text += before;
            cut(&mut text, format!("Piece::Result({number})"));
            text += after;
        } else if let Some(guard) = line.strip_suffix("ret;").filter(|_| !is_entry) {
            if index + 1 < body.len() {
                returns_early = true;
                text += &format!("{guard}bra $L__end;");
            }
        } else {
            text += line;
        }
        text.push('\n');
    }
    if returns_early {
        text += "$L__end:\n";
    }
    let wide: Vec<bool> = wide.into_values().collect();
    Ok(format!(
        "Template {{ name: {name:?}, wide: &{wide:?}, pieces: &[{pieces}], end: {text:?} }},\n"
    ))
}
