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

# Some systems that use dnf have an apt-get too, which knows nothing of their packages.
has_apt() {
	command -v apt-get >/dev/null && dpkg-query -W dpkg >/dev/null 2>&1
}

# candidate_of PACKAGE: print the version that apt would install, if there is one.
candidate_of() {
	LC_ALL=C apt-cache policy "?exact-name($1)" | awk '$1 == "Candidate:" && $2 ~ /^[0-9]/ && !seen++ { print $2 }'
}

is_available() {
	[[ $(candidate_of "$1") ]]
}

# Print the address of a mirror of Debian, which has the guest's kernel and tools. Fails if none is known.
debian_mirror() {
	# shellcheck disable=SC2016 # These are apt's variables.
	local mirror=${HEDDLE_DEBIAN_MIRROR:-$(apt-get indextargets --format '$(LABEL) $(REPO_URI)' |
		awk '$1 == "Debian" && NF == 2 && !seen++ { print $2 }')}
	[[ $mirror ]] && echo "$mirror"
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
	local step deb rpm debs=() rpms=()
	while read -r step deb rpm; do
		[[ $deb && " $* " == *" $step "* ]] || continue
		debs+=("$deb")
		[[ -z $rpm ]] || rpms+=("$rpm")
	done <"$root/scripts/packages.txt"
	if has_apt; then
		install_missing "${debs[@]}"
	elif command -v dnf >/dev/null; then
		name_missing_rpms "${rpms[@]}"
	else
		die "this machine has neither apt nor dnf. Install your distribution's equivalents of Debian's
  ${debs[*]}
and run this again with HEDDLE_NO_INSTALL=1."
	fi
}

# install_missing PACKAGE...: with apt. One that apt does not offer is only named, since the build or the test
# that needs it says so itself, and the user may have it from elsewhere.
install_missing() {
	[[ -z ${HEDDLE_NO_INSTALL:-} ]] || return 0
	local package installed offered missing=() available=() absent=()
	installed=$(dpkg-query -W -f '${db:Status-Status} ${Package}\n')
	for package; do
		grep -qxF "installed $package" <<<"$installed" || missing+=("$package")
	done
	((${#missing[@]})) || return 0
	update_package_lists
	offered=$(apt-cache --no-all-names pkgnames)
	for package in "${missing[@]}"; do
		if grep -qxF "$package" <<<"$offered"; then available+=("$package"); else absent+=("$package"); fi
	done
	((${#absent[@]} == 0)) || echo "Going on without these, which apt does not offer: ${absent[*]}" >&2
	((${#available[@]})) || return 0
	echo "Installing with apt-get: ${available[*]}"
	apt_get install -y --no-install-recommends "${available[@]}" >/dev/null ||
		die "apt-get could not install the packages"
}

# These names are untested, and RHEL needs further repositories for them, so the user installs them.
name_missing_rpms() {
	local package missing=()
	for package; do
		rpm -q --quiet --whatprovides "$package" || missing+=("$package")
	done
	((${#missing[@]} == 0)) || die "packages are missing. On RHEL, enable CodeReady Builder and EPEL first. Run
  sudo dnf install ${missing[*]}
and try again. HEDDLE_NO_INSTALL=1 goes on without them."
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
asan_options=('-Db_sanitize=address,undefined' -Db_lundef=false -Doptimization=1 -Ddebug_assertions=true
	-Dc_args=-fno-sanitize-recover=all)
# GCC warns that TSan ignores fences. Ours order wake-ups, not data.
# shellcheck disable=SC2034
tsan_options=(-Db_sanitize=thread -Db_lundef=false -Doptimization=1 -Ddebug_assertions=true -Dc_args=-Wno-tsan)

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
