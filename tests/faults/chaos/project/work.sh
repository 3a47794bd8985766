# Tells the ledger that it runs and which files it sees, and leaves a file of its own.
set -e
job=$1 step=$2 seconds=$3 word=$4
read -r nonce </proc/sys/kernel/random/uuid
tell() { [ "$step" = container ] || echo "$job $step $nonce $*" >"$LEDGER"; }

seen=
for file in commit marks/* installed/* carried/*; do
    if [ -f "$file" ]; then
        read -r content <"$file"
        seen="$seen ${file##*/}=$content"
    fi
done
tell began "word=$word$seen"
echo "$step began $nonce"
echo "$nonce" >"marks/$step"
[ "$seconds" = 0 ] || sleep "$seconds"

case $step in
carry)
    mkdir -p carried
    echo "$nonce" | tee carried/one >carried/other
    ;;
endless)
    # It takes its time to stop, as a deploy might.
    left=-1
    trap 'left=5' TERM
    while [ $((left -= 1)) != 0 ]; do
        tell working
        sleep 0.1 || true
    done
    ;;
esac
echo "$step ended $nonce"
tell ended
[ "$step" != fail ]
