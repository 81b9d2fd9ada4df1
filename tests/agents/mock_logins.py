"""What the vendors answer during a login to a subscription. Any code is the right one."""

import base64
import json

EMAIL = "user@example.org"


def unsigned_jwt(claims):
    parts = json.dumps({"alg": "none"}), json.dumps(claims), "unsigned"
    return ".".join(base64.urlsafe_b64encode(part.encode()).decode().rstrip("=") for part in parts)


def login_replies(token):
    """Maps a host and path to the JSON of its reply."""
    tokens = {"access_token": token, "refresh_token": "made-up", "expires_in": 86400}
    account = {"chatgpt_account_id": "made-up", "chatgpt_plan_type": "pro"}
    return {
        "api.anthropic.com/api/hello": {},
        "api.anthropic.com/api/oauth/profile": {
            "account": {"uuid": "made-up", "email": EMAIL},
            "organization": {"uuid": "made-up", "organization_type": "claude_max"},
        },
        "api.anthropic.com/api/oauth/claude_cli/roles": {},
        "platform.claude.com/v1/oauth/hello": {},
        "platform.claude.com/v1/oauth/token": {**tokens, "scope": "user:inference user:profile"},
        "auth.openai.com/api/accounts/deviceauth/usercode": {
            "device_auth_id": "made-up",
            "user_code": "MADE-UP",
            "interval": "1",
        },
        "auth.openai.com/api/accounts/deviceauth/token": dict.fromkeys(
            ("authorization_code", "code_challenge", "code_verifier"), "made-up"
        ),
        "auth.openai.com/oauth/token": {
            **tokens,
            "id_token": unsigned_jwt({"email": EMAIL, "https://api.openai.com/auth": account}),
        },
        "chatgpt.com/backend-api/wham/accounts/check": {
            "accounts": [
                {
                    "id": "made-up",
                    "workspace_backend_origin": "https://chatgpt.com",
                    "account_routing_override": "NO_CONSTRAINT",
                }
            ]
        },
        "oauth2.googleapis.com/token": tokens,
        "oauth2.googleapis.com/tokeninfo": {"expires_in": 86400, "scope": ""},
        "www.googleapis.com/oauth2/v2/userinfo": {"email": EMAIL},
        "cloudcode-pa.googleapis.com/v1internal:loadCodeAssist": {
            "currentTier": {"id": "standard-tier"},
            "cloudaicompanionProject": "made-up",
        },
    }
