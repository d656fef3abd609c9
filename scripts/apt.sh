# shellcheck shell=bash disable=SC2154 # common.sh sets the cache.
# Fetching packages without root and without changing apt's configuration. Source it after common.sh.

apt_options=(-o "APT::Sandbox::User=$(id -un)")

# make_work: set `work` to a new folder in the cache, which goes when the script ends.
make_work() {
	mkdir -p "$cache"
	work=$(mktemp -d "$cache/fetch.XXXXXX")
	trap 'rm -rf "$work"' EXIT
}

# use_sources LINE...: let apt_options name only these sources, with lists in `work` and nothing installed.
use_sources() {
	mkdir -p "$work/lists/partial" "$work/cache"
	printf '%s\n' "$@" >"$work/sources.list"
	: >"$work/status"
	apt_options+=(-o "Dir::Etc::SourceList=$work/sources.list" -o Dir::Etc::SourceParts=-
		-o Dir::Etc::Preferences=/dev/null -o Dir::Etc::PreferencesParts=/dev/null -o APT::Default-Release=
		-o "Dir::State::Lists=$work/lists" -o "Dir::State::status=$work/status" -o "Dir::Cache=$work/cache"
		-o Acquire::Languages=none)
	apt-get -qq "${apt_options[@]}" update
}

# use_debian SUITE: the same for a suite of Debian, whatever this machine runs.
use_debian() {
	local mirror
	mirror=$(debian_mirror) || die "apt has no source of Debian's: name a mirror in HEDDLE_DEBIAN_MIRROR"
	use_sources "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $1 main" ||
		die "cannot get the package lists of $1 from $mirror"
}

# dependencies_of PACKAGE...: print what these depend on directly.
dependencies_of() {
	LC_ALL=C apt-cache "${apt_options[@]}" depends --important "$@" | sed -n 's/^  Depends: \([^<]*\)$/\1/p'
}

# unpack PACKAGE...: download these and unpack them into $work/root. None of their scripts runs.
unpack() {
	local package
	(cd "$work" && apt-get -qq "${apt_options[@]}" download "$@") || return
	for package in "$work"/*.deb; do
		dpkg-deb -x "$package" "$work/root" || return
	done
}

# need_libraries_of PACKAGE...: install the libraries that the programs in these need, once they are unpacked.
need_libraries_of() {
	local libraries
	mapfile -t libraries < <(dependencies_of "$@" | grep '^lib' | sort -u)
	install_missing "${libraries[@]}"
}
