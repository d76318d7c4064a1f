# Says what passed, failed and did not run, and exits with 1 unless all is well. The first file names the tests that
# should have run, and each other file is what one host printed. A test that was cut off or never started has failed.

function expect(name) {
	if (!(name in outcome)) {
		names[++count] = name
		outcome[name] = "never started"
	}
}

function list(heading, wanted,    i, found) {
	for (i = 1; i <= count; i++) {
		if (outcome[names[i]] != wanted) continue
		if (!found++) print heading
		print "  " names[i] detail[names[i]]
	}
	return found
}

FILENAME == ARGV[1] { expect($1); next }

/^=== (RUN|NAME|CONT) / { current = $3 }
/^=== RUN / && current !~ "/" {
	expect(current)
	if (outcome[current] != "FAIL") outcome[current] = "cut off"
}

# The last thing that a test logs before it is skipped is its reason.
/^ +[^ ]+\.go:[0-9]+: / {
	logged[current] = $0
	sub(/^ +[^ ]+ (NOT RUN: )?/, "", logged[current])
}

/^--- (PASS|FAIL|SKIP): / || /^ +--- SKIP: / {
	expect($3)
	if (outcome[$3] == "FAIL") next # with -count, one failure stands
	outcome[$3] = substr($2, 1, 4)
	detail[$3] = $2 == "SKIP:" ? ": " logged[$3] : " " $4
}

/^runner: the tests exited with 0$/ { clean++ }

END {
	printf "\nSummary, after %d min %d s\n", seconds / 60, seconds % 60
	passed = list("Passed:", "PASS")
	skipped = list("Skipped:", "SKIP")
	failed = list("Failed:", "FAIL")
	failed += list("Cut off:", "cut off")
	failed += list("Never started:", "never started")
	if (!failed && clean < hosts) {
		print "Failed outside any test: " hosts - clean " of " hosts " hosts did not end cleanly."
		failed = 1
	}
	if (!failed && !passed) print "No test ran."
	printf "%d passed, %d failed, %d skipped\n", passed, failed, skipped
	exit failed || !passed
}
