# A cached command, which cannot know whose job it runs for.
set -e
read -r nonce </proc/sys/kernel/random/uuid
read -r lock <lock
echo "anyone install $nonce began lock=$lock" >"$LEDGER"
mkdir installed
echo "$nonce" | tee installed/install
