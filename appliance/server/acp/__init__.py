"""JSON-RPC at /api/v1/acp: one set of `methods`, reached `over_http` or `over_websocket`. See docs/acp.md."""
