"""The way of a message: delivery, link, attackers, inbox, defence. `route.py` takes it through them."""
