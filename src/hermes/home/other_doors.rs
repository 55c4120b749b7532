//! Hermes's other platforms that open a port. The guard does not stand before them.

use serde_json::Value;

use super::files::Sources;
use super::platform::Platform;
use super::value::{is_loopback, is_true, port};
use crate::hermes::version::{Reading, Readings};

const ANY: &str = "0.0.0.0";
const LOOPBACK: &str = "127.0.0.1";

/// One that is enabled, and listens beyond loopback.
#[derive(Debug)]
pub(crate) struct OtherDoor {
    pub title: &'static str,
    pub host: String,
    pub port: u16,
    /// What turns it on.
    pub switch: String,
}

/// A setting's key in the platform's `extra`, and its variable. Either may be empty.
type Names = (&'static str, &'static str);

struct Row {
    title: &'static str,
    platform: &'static str,
    /// Together they turn it on.
    credentials: &'static [Names],
    /// Whether they do so on 0.19.0 even against `enabled: false`.
    is_forced: bool,
    /// Without this setting, or with one of these values, it opens no port.
    mode: Option<(Names, &'static [&'static str])>,
    host: (Names, &'static str),
    port: (Names, u16),
}

const ROWS: [Row; 9] = [
    Row {
        title: "Telegram, in webhook mode,",
        platform: "telegram",
        credentials: &[("", "TELEGRAM_WEBHOOK_URL")],
        is_forced: false,
        mode: Some((("", "TELEGRAM_WEBHOOK_URL"), &[])),
        host: (("", ""), ANY),
        port: (("", "TELEGRAM_WEBHOOK_PORT"), 8443),
    },
    Row {
        title: "WhatsApp Cloud",
        platform: "whatsapp_cloud",
        credentials: &[("", "WHATSAPP_CLOUD_PHONE_NUMBER_ID"), ("", "WHATSAPP_CLOUD_ACCESS_TOKEN")],
        is_forced: true,
        mode: None,
        host: (("webhook_host", "WHATSAPP_CLOUD_WEBHOOK_HOST"), ANY),
        port: (("webhook_port", "WHATSAPP_CLOUD_WEBHOOK_PORT"), 8090),
    },
    Row {
        title: "MS Graph",
        platform: "msgraph_webhook",
        credentials: &[("", "MSGRAPH_WEBHOOK_ENABLED")],
        is_forced: true,
        mode: None,
        host: (("host", ""), ANY),
        port: (("port", "MSGRAPH_WEBHOOK_PORT"), 8646),
    },
    Row {
        title: "LINE",
        platform: "line",
        credentials: &[
            ("channel_access_token", "LINE_CHANNEL_ACCESS_TOKEN"),
            ("channel_secret", "LINE_CHANNEL_SECRET"),
        ],
        is_forced: false,
        mode: None,
        host: (("host", "LINE_HOST"), ANY),
        port: (("port", "LINE_PORT"), 8646),
    },
    Row {
        title: "Teams",
        platform: "teams",
        credentials: &[
            ("client_id", "TEAMS_CLIENT_ID"),
            ("client_secret", "TEAMS_CLIENT_SECRET"),
            ("tenant_id", "TEAMS_TENANT_ID"),
        ],
        is_forced: false,
        mode: None,
        host: (("", ""), ANY),
        port: (("port", "TEAMS_PORT"), 3978),
    },
    Row {
        title: "WeCom",
        platform: "wecom_callback",
        credentials: &[("", "WECOM_CALLBACK_CORP_ID"), ("", "WECOM_CALLBACK_CORP_SECRET")],
        is_forced: true,
        mode: None,
        host: (("host", "WECOM_CALLBACK_HOST"), ANY),
        port: (("port", "WECOM_CALLBACK_PORT"), 8645),
    },
    Row {
        title: "Twilio SMS",
        platform: "sms",
        credentials: &[("", "TWILIO_ACCOUNT_SID")],
        is_forced: true,
        mode: None,
        host: (("", "SMS_WEBHOOK_HOST"), LOOPBACK),
        port: (("", "SMS_WEBHOOK_PORT"), 8080),
    },
    Row {
        title: "Feishu, in webhook mode,",
        platform: "feishu",
        credentials: &[("", "FEISHU_APP_ID"), ("", "FEISHU_APP_SECRET")],
        is_forced: true,
        mode: Some((("connection_mode", "FEISHU_CONNECTION_MODE"), &["websocket"])),
        host: (("webhook_host", "FEISHU_WEBHOOK_HOST"), LOOPBACK),
        port: (("webhook_port", "FEISHU_WEBHOOK_PORT"), 8765),
    },
    Row {
        title: "BlueBubbles",
        platform: "bluebubbles",
        credentials: &[("", "BLUEBUBBLES_SERVER_URL"), ("", "BLUEBUBBLES_PASSWORD")],
        is_forced: true,
        mode: None,
        host: (("webhook_host", "BLUEBUBBLES_WEBHOOK_HOST"), LOOPBACK),
        port: (("webhook_port", "BLUEBUBBLES_WEBHOOK_PORT"), 8645),
    },
];

/// Whether `name` is one of these platforms.
pub(super) fn has(name: &str) -> bool {
    ROWS.iter().any(|row| row.platform == name)
}

pub(super) fn find(sources: &Sources, readings: Readings) -> Vec<OtherDoor> {
    ROWS.iter().filter_map(|row| row.door(&Platform { name: row.platform, sources, readings })).collect()
}

impl Row {
    fn door(&self, platform: &Platform) -> Option<OtherDoor> {
        let get = |(key, variable): Names| {
            let value = platform.sources.variable(variable).map_or_else(|| platform.get(key), Value::from);
            Some(value).filter(|value| !value.is_null())
        };
        let is_given = |&names: &Names| {
            get(names).is_some_and(|value| !names.1.ends_with("_ENABLED") || is_true(&value))
        };
        let has_credentials = self.credentials.iter().all(is_given);
        let is_enabled = match platform.get("enabled") {
            Value::Null => has_credentials,
            enabled => {
                is_true(&enabled)
                    || (has_credentials && self.is_forced && !platform.readings.surely(Reading::V0_22))
            }
        };
        let opens_port = self.mode.is_none_or(|(names, closed)| {
            get(names).is_some_and(|mode| closed.iter().all(|closed| mode != *closed))
        });
        // WeCom's variables, once they turn it on, replace its address even if they give none.
        let ignores_files = has_credentials && self.platform == "wecom_callback";
        let get = |(key, variable): Names| get((if ignores_files { "" } else { key }, variable));
        let variables = self.credentials.iter().map(|(_, variable)| *variable);
        let switch = match Vec::from_iter(variables.filter(|name| platform.sources.variable(name).is_some()))
        {
            set if has_credentials && !set.is_empty() => format!("{} in its .env", set.join(" and ")),
            _ => format!("{} in its config.yaml", self.platform),
        };
        let host = get(self.host.0);
        let host = host.as_ref().and_then(Value::as_str).unwrap_or(self.host.1).trim();
        (is_enabled && opens_port && !is_loopback(host)).then(|| OtherDoor {
            title: self.title,
            host: host.into(),
            port: get(self.port.0).as_ref().and_then(port).unwrap_or(self.port.1),
            switch,
        })
    }
}
