//! The console's page, built into the binary. Each file is served under its path in `console/`.

macro_rules! files {
    ($($path:literal,)*) => {
        &[$(($path, include_bytes!(concat!("../../console", $path))),)*]
    };
}

const FILES: &[(&str, &[u8])] = files![
    "/src/actions/confirm.js",
    "/src/actions/deliveries.js",
    "/src/actions/pause.js",
    "/src/actions/recheck.js",
    "/src/actions/test-event.js",
    "/src/app.js",
    "/src/chevron.svg",
    "/src/history/bulk-bar.js",
    "/src/history/entry-table.js",
    "/src/history/filters.js",
    "/src/history/history.js",
    "/src/history/measures.js",
    "/src/index.html",
    "/src/lib/api.js",
    "/src/lib/format.js",
    "/src/lib/html.js",
    "/src/lib/json.js",
    "/src/lib/location.js",
    "/src/lib/outcomes.js",
    "/src/lib/polling.js",
    "/src/lib/reveal.js",
    "/src/lib/shared.js",
    "/src/lib/storage.js",
    "/src/lib/theme.js",
    "/src/lib/token.js",
    "/src/logo.svg",
    "/src/main.js",
    "/src/overview/chart.js",
    "/src/overview/concerns.js",
    "/src/overview/doctor.js",
    "/src/overview/headline.js",
    "/src/overview/overview.js",
    "/src/overview/queues.js",
    "/src/overview/runs.js",
    "/src/overview/spending.js",
    "/src/overview/system.js",
    "/src/overview/traffic.js",
    "/src/parts/basics.js",
    "/src/parts/copy.js",
    "/src/parts/dialog.js",
    "/src/parts/icon.js",
    "/src/parts/queue-state.js",
    "/src/parts/search-box.js",
    "/src/parts/states.js",
    "/src/parts/toast.js",
    "/src/routes/route-card.js",
    "/src/routes/routes.js",
    "/src/shell/locked.js",
    "/src/shell/outage.js",
    "/src/shell/top-bar.js",
    "/src/story/details.js",
    "/src/story/diagnosis.js",
    "/src/story/heading.js",
    "/src/story/payload.js",
    "/src/story/run.js",
    "/src/story/story.js",
    "/src/story/timeline.js",
    "/src/styles/history.css",
    "/src/styles/layout.css",
    "/src/styles/overview.css",
    "/src/styles/parts.css",
    "/src/styles/routes.css",
    "/src/styles/story.css",
    "/src/styles/theme.css",
    "/vendor/hooks.js",
    "/vendor/htm.js",
    "/vendor/preact.js",
    "/vendor/uplot.css",
    "/vendor/uplot.js",
];

/// The content type and bytes of the file at a URL's path.
pub(super) fn find(path: &str) -> Option<(&'static str, &'static [u8])> {
    let path = if path == "/" { "/src/index.html" } else { path };
    let &(_, bytes) = FILES.iter().find(|&&(known, _)| known == path)?;
    let content_type = match path.rsplit_once('.')? {
        (_, "html") => "text/html; charset=utf-8",
        (_, "css") => "text/css; charset=utf-8",
        (_, "js") => "text/javascript; charset=utf-8",
        (_, "svg") => "image/svg+xml",
        _ => return None,
    };
    Some((content_type, bytes))
}
