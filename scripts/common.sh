# shellcheck shell=bash
# What the scripts share: places, packages and stages. Source it.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build=$(realpath -m "${HEDDLE_BUILD:-$root/build}")
cache=${XDG_CACHE_HOME:-$HOME/.cache}/heddle
venv=$cache/venv
export HEDDLE_BUILD=$build

die() {
	echo "${0##*/}: $*" >&2
	exit 1
}

# usage STATUS: print the comment that opens the script.
usage() {
	sed -n '2,/^[^#]/s/^# \?//p' "$0"
	exit "$1"
}

is_debian_12() {
	grep -sqx 'ID=debian' /etc/os-release && grep -qx 'VERSION_ID="12"' /etc/os-release
}

as_root() {
	if ((EUID == 0)); then
		"$@"
	elif command -v sudo >/dev/null; then
		sudo "$@"
	else
		die "sudo is missing; run this as root, then try again: $*"
	fi
}

# need_packages STEP...: install what scripts/packages.txt lists for these steps and this machine lacks.
need_packages() {
	[[ -z ${HEDDLE_NO_INSTALL:-} ]] || return 0
	local step package wanted=() missing=() installed
	while read -r step package; do
		[[ -z $package || " $* " != *" $step "* ]] || wanted+=("$package")
	done <"$root/scripts/packages.txt"
	is_debian_12 || die "packages are installed only on Debian 12. Install your distribution's equivalents of
  ${wanted[*]}
and run this again with HEDDLE_NO_INSTALL=1."

	installed=$(dpkg-query -W -f '${db:Status-Status} ${Package}\n')
	for package in "${wanted[@]}"; do
		grep -qxF "installed $package" <<<"$installed" || missing+=("$package")
	done
	((${#missing[@]})) || return 0
	echo "Installing with apt-get: ${missing[*]}"
	update_package_lists
	apt_get install -y --no-install-recommends "${missing[@]}" >/dev/null ||
		die "apt-get could not install the packages"
}

apt_get() {
	as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 "$@" </dev/null
}

# One broken third-party source makes this fail, though the lists that matter here are fetched.
update_package_lists() {
	apt_get update || echo "apt-get update failed; going on with the lists that there are" >&2
}

need_python_tools() {
	! cmp -s "$root/scripts/requirements.txt" "$venv/requirements.txt" || return 0
	echo "Installing into $venv: $(grep -v '^#' "$root/scripts/requirements.txt" | xargs)"
	/usr/bin/python3 -m venv --system-site-packages "$venv" &&
		"$venv/bin/pip" install -q --disable-pip-version-check -r "$root/scripts/requirements.txt" &&
		cp "$root/scripts/requirements.txt" "$venv/"
}

# If UBSan may go on after a null argument, GCC warns about what would then be done with it.
# shellcheck disable=SC2034 # For the scripts that source this.
asan_options=('-Db_sanitize=address,undefined' -Db_lundef=false -Doptimization=1 -Dc_args=-fno-sanitize-recover=all)
# GCC warns that TSan ignores fences. Ours order wake-ups, not data.
# shellcheck disable=SC2034
tsan_options=(-Db_sanitize=thread -Db_lundef=false -Doptimization=1 -Dc_args=-Wno-tsan)

# build_for_model [MESON OPTION]...: build into HEDDLE_BUILD only what the model check runs.
build_for_model() {
	[[ -e $HEDDLE_BUILD/build.ninja ]] || meson setup "$@" "$HEDDLE_BUILD" "$root" >/dev/null || return
	ninja -C "$HEDDLE_BUILD" --quiet app/nvmf_tgt/nvmf_tgt test/e2e/model/model-host
}

failed_stages=()

# stage NAME COMMAND...: run it, print its time, and add NAME to failed_stages if it fails.
stage() {
	local name=$1 start=$SECONDS verdict=ok
	shift
	echo "== $name"
	"$@" || {
		verdict=FAILED
		failed_stages+=("$name")
	}
	echo "== $name: $verdict, $((SECONDS - start)) s"
	[[ $verdict == ok ]]
}
