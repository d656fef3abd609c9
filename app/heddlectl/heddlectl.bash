# shellcheck shell=bash
# Completion for heddlectl. The program itself knows the words; where it has none, bash offers files.
_heddlectl() {
	local index command='' words
	for ((index = 1; index < COMP_CWORD; index++)); do
		case ${COMP_WORDS[index]} in
		-s | -t | -r) ((++index < COMP_CWORD)) || return 0 ;;
		-*) ;;
		*)
			command=${COMP_WORDS[index]}
			break
			;;
		esac
	done
	# The second word of a command such as "pool create".
	words=$("$1" --complete | sed -n "s/^${command//[^a-z]/} //p")
	if [[ $words ]] && ((index + 1 < COMP_CWORD)); then
		command+=" ${COMP_WORDS[index + 1]}" words=''
	fi
	if [[ $words ]]; then
		:
	elif [[ -n $command ]]; then
		words=$("$1" --complete "$command" "$3")
		[[ $2 == -* || $words != -* ]] || return 0
	elif [[ $2 == -* ]]; then
		words='-s -t -r --dry-run --raw --help --version'
	else
		words=$("$1" --complete | cut -d ' ' -f 1 | uniq)
	fi
	mapfile -t COMPREPLY < <(compgen -W "$words" -- "$2")
}
complete -o default -F _heddlectl heddlectl
