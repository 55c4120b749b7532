//! Durations, sizes, rates, names and addresses, in the spellings that people use.

use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU32;
use std::ops::RangeInclusive;
use std::time::Duration;

use bytesize::ByteSize;
use ipnet::IpNet;
use url::{Host, Url};

const DAY: Duration = Duration::from_hours(24);

pub(crate) const fn days(count: u32) -> Duration {
    DAY.saturating_mul(count)
}

/// Zero to ten years.
pub(crate) fn delay(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(&text.to_lowercase()) {
        Ok(duration) if duration <= days(3653) => Ok(duration),
        Ok(_) => Err(format!("{text:?} is too long; the most is ten years")),
        Err(_) => {
            Err(format!("{text:?} is not a duration; write one like \"30s\", \"5m\", \"24h\" or \"4d\""))
        }
    }
}

/// A [`delay`] that is not zero.
pub(crate) fn duration(text: &str) -> Result<Duration, String> {
    let duration = delay(text)?;
    if duration.is_zero() {
        return Err("must be more than zero".into());
    }
    Ok(duration)
}

/// A warning for a duration or rate with a unit that means months elsewhere, as in systemd and
/// nginx. Here letter case does not count.
pub(crate) fn ambiguity(text: &str) -> Option<String> {
    let (read_as, spelling) = text.split(|c: char| !c.is_alphabetic()).find_map(|unit| match unit {
        "M" => Some(("minutes", "min")),
        "Ms" => Some(("milliseconds", "ms")),
        _ => None,
    })?;
    Some(format!(
        "{text:?} is read as {read_as}, not months; write the unit as \"{spelling}\", or count in days"
    ))
}

/// `None` for "off".
pub(crate) fn or_off<T>(
    parse: impl Fn(&str) -> Result<T, String>,
) -> impl Fn(&str) -> Result<Option<T>, String> {
    move |text| if text.eq_ignore_ascii_case("off") { Ok(None) } else { parse(text).map(Some) }
}

pub(crate) fn size(text: &str) -> Result<usize, String> {
    let size = text.parse::<ByteSize>().ok().and_then(|size| size.as_u64().try_into().ok());
    size.filter(|&size| size > 0)
        .ok_or_else(|| format!("{text:?} is not a size; write one like \"64KiB\" or \"1MiB\""))
}

pub(crate) fn count(text: &str) -> Result<NonZeroU32, String> {
    text.parse().map_err(|_| format!("{text:?} is not a whole number from 1 to {}", u32::MAX))
}

pub(crate) fn whole_number(text: &str, range: RangeInclusive<u32>) -> Result<u32, String> {
    let number = text.parse().ok().filter(|number| range.contains(number));
    number.ok_or_else(|| format!("{text:?} is not a whole number from {} to {}", range.start(), range.end()))
}

/// A number of events, and the period that they are allowed in.
pub(crate) fn rate(text: &str) -> Result<(NonZeroU32, Duration), String> {
    let lower = text.to_lowercase();
    let parsed = split_rate(&lower).and_then(|(number, unit)| Some((count(number).ok()?, period(unit)?)));
    parsed.ok_or_else(|| {
        format!("{text:?} is not a rate; write one like \"30/min\" (or /s, /hour, /day), or \"off\"")
    })
}

/// What stands before and after the `/` or `per` of a text in lower case.
pub(crate) fn split_rate(text: &str) -> Option<(&str, &str)> {
    let (amount, period) = text.split_once('/').or_else(|| text.split_once(" per "))?;
    Some((amount.trim(), period.trim()))
}

pub(crate) fn period(word: &str) -> Option<Duration> {
    match word {
        "s" | "sec" | "secs" | "second" | "seconds" => Some(Duration::from_secs(1)),
        "m" | "min" | "mins" | "minute" | "minutes" => Some(Duration::from_mins(1)),
        "h" | "hr" | "hrs" | "hour" | "hours" => Some(Duration::from_hours(1)),
        "d" | "day" | "days" => Some(DAY),
        _ => None,
    }
}

/// A network, or one address.
pub(crate) fn network(text: &str) -> Result<IpNet, String> {
    let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
    network
        .map_err(|_| format!("{text:?} is not a network; write one like \"192.0.2.0/24\" or \"192.0.2.7\""))
}

pub(crate) fn address(text: &str) -> Result<SocketAddr, String> {
    let address = text.to_lowercase().replace("localhost", "127.0.0.1").parse();
    address.map_err(|_| {
        format!("{text:?} is not an IP address and port; write one like \"0.0.0.0:8443\" or \"[::]:8443\"")
    })
}

/// A web page's origin, as a browser sends it. Apps and extensions have schemes of their own.
pub(crate) fn origin(text: &str) -> Result<String, String> {
    let is_origin = |url: &Url| {
        let has_more = !matches!(url.path(), "" | "/") || url.query().is_some() || url.fragment().is_some();
        url.has_host() && !has_more && !url.authority().contains(['@', '*'])
    };
    let url = Url::parse(text).ok().filter(is_origin);
    let hint = "write one origin, with no path or wildcard, like \"https://app.example.com\"";
    url.map(|url| format!("{}://{}", url.scheme(), url.authority())).ok_or_else(|| hint.into())
}

pub(crate) fn web_url(text: &str) -> Result<Url, String> {
    let plain =
        |url: &Url| url.query().is_none() && url.fragment().is_none() && !url.authority().contains('@');
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https") && plain(url));
    url.ok_or_else(|| "write an http:// or https:// URL, with no password or query".into())
}

/// A host's name, in lower-case ASCII.
pub(crate) fn domain(text: &str) -> Result<String, String> {
    let is_plain = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '.'));
    match Host::parse(text.trim().trim_end_matches('.')) {
        Ok(Host::Domain(name)) if is_plain(&name) => Ok(name),
        _ => Err(format!(
            "{text:?} is not a host's name; write one like \"hooks.example.com\", with no scheme, port or *"
        )),
    }
}

pub(crate) fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(ip)) => ip.is_loopback(),
        Some(Host::Ipv6(ip)) => ip.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    }
}

/// A name that is safe in a path, a metric's label and a store key. Those that begin with `_`
/// are the guard's own.
pub(crate) fn name(text: &str) -> Result<String, String> {
    let fits = text.len() <= 128
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.'));
    fits.then(|| text.to_owned()).ok_or_else(|| {
        format!("{text:?} cannot be a name; use up to 128 letters, digits, `-`, `_` and `.`, starting with a letter or digit")
    })
}

/// One of a few words, in any letter case.
pub(crate) fn choice<T: Copy>(choices: &[(&str, T)]) -> impl Fn(&str) -> Result<T, String> {
    move |text| {
        let found = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
        found.map(|&(_, value)| value).ok_or_else(|| {
            let words: Vec<_> = choices.iter().map(|(word, _)| format!("{word:?}")).collect();
            format!("{text:?} is not known here; use {}", words.join(" or "))
        })
    }
}
