name: hermes-guard
version: 0.2.0
description: Tells hermes-guard how each webhook event's agent run ended.
