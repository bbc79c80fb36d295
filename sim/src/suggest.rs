//! Suggestions for misspelt names.

/// The known name nearest to `name`, if it is near enough to be a slip of the keyboard.
pub fn closest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    /// The comparison takes quadratic time and memory.
    const LONGEST: usize = 256;
    let name = name.to_lowercase();
    known
        .into_iter()
        .filter(|candidate| name.len() <= 2 * candidate.len() && candidate.len() <= LONGEST)
        .map(|candidate| (strsim::damerau_levenshtein(&name, &candidate.to_lowercase()), candidate))
        .filter(|(distance, candidate)| *distance <= candidate.len().div_ceil(3))
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, candidate)| candidate)
}

/// For a file whose unknown fields are passed over: a complaint if `wanted` is absent, and a field that is
/// there differs from it by one letter.
pub fn misspelt_field<'a>(wanted: &str, mut fields: impl Iterator<Item = &'a String> + Clone) -> Option<String> {
    if fields.clone().any(|field| field == wanted) {
        return None;
    }
    let is_slip =
        |field: &&String| field.len() <= wanted.len() + 1 && strsim::osa_distance(&field.to_lowercase(), wanted) <= 1;
    fields.find(is_slip).map(|field| format!("unknown field `{field}`; did you mean `{wanted}`?"))
}

/// "; did you mean `x`?" for the end of a message, or nothing when no known name is near.
pub fn did_you_mean<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    closest(name, known).map_or_else(String::new, |near| format!("; did you mean `{near}`?"))
}
