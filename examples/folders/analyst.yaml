# The bot reads this folder as /data/community. `mirror/mirror.py` fills it.
community: /srv/community
