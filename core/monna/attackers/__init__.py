"""What attackers see and do: forging messages, searching against the defence, and poisoning data."""
