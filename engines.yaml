# Settings for budget-router. `route init` makes a copy for you to edit, and `route doctor` checks it.
# A running proxy picks up changes within a second or two.

# Requests go to these engines and nowhere else. One whose key variable is unset is skipped.
engines:
  PNC:                                    # Claude. With no key, it stands for your Claude subscription.
    model: anthropic/claude-sonnet-5-6    # litellm's naming
    economy_model: anthropic/claude-haiku-5-5
    api_key_env: ANTHROPIC_API_KEY
  PNG:                                    # Gemini's free tier
    model: gemini/gemini-3.5-flash-lite
    api_key_env: GEMINI_FREE_API_KEY      # not GEMINI_API_KEY: use a key with no billing linked
    free: true
    trains_on_prompts: true               # so it gets agent work only with `agents: true`
    quotas:
      - {requests: 15, window: 1m}
      - {requests: 500, window: day, timezone: America/Los_Angeles}
  PNO:                                    # Ollama
    model: ollama_chat/llama3.2:3b
    api_base: http://127.0.0.1:11434
    free: true
  PNX:                                    # OpenAI
    model: openai/gpt-6.2-sol
    economy_model: openai/gpt-6-luna
    api_key_env: OPENAI_API_KEY
  PNK:                                    # a second Claude account or host
    model: anthropic/claude-sonnet-5-6
    api_key_env: PNK_API_KEY
    # price: {input: 3, output: 15, cache_read: 0.30, cache_write: 3.75, cache_write_long: 6}   # USD per million

# These three apply unless you replace them, or remove one with `NAME: null`.
budgets:
  spend:  {usd: 50, window: 7d}
  window: {output_tokens: 8846779, window: 5h}
  weekly: {output_tokens: 65000000, window: 7d, enforcement: soft}
  # each_session: {usd: 5, per: session}

# The percentage of the fullest budget at which each mode starts.
modes: {balanced: 50, free_first: 70, free_only: 90}

alerts:
  thresholds: {info: 50, warn: 80, critical: 100}
  warning: 75
  # apprise: ["tgram://TOKEN/CHAT"]
  # command: espeak-ng

# prices: {MODEL: {input: 1, output: 5}}
# cache: {lifetime: 1h, max_mb: 100, from_mode: balanced}
# ledger: postgresql://user@host/db
