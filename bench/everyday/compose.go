package everyday

// The feature "compose" starts a web server as one service's own command, fetches a page from another service, and
// deletes both.

const composeFile = `services:
  main: {image: base, command: sleep 1d}
  web: {image: base, command: python3 -m http.server -d /srv 8000}`

func init() {
	features = append(features, feature{name: "compose"})
	hostScripts["compose"] = `mkdir "$LOCAL"; cd "$LOCAL"; touch log
		python3 -u -m http.server -b 127.0.0.1 0 >log 2>&1 &
		trap 'kill $!' EXIT
		until url=$(grep -o 'http://[^)]*' log); do kill -0 $!; sleep 0.01; done
		curl -fsS --noproxy '*' "$url"`
	cliScripts["compose"] = `mkdir "$LOCAL"; echo '` + composeFile + `' >"$LOCAL/compose.yaml"
		project=$("$HEARTH" compose up "$LOCAL")
		trap '"$HEARTH" compose down "$project"' EXIT
		"$HEARTH" compose exec "$project" main -- curl -fsS web:8000`
}
