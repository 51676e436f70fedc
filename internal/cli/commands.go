package cli

// commands are in the order of the overview.
var commands = []command{
	reclusterCommand, indexesCommand, publishCommand, inspectCommand, verifyCommand, translateCommand, coverageCommand, applyCommand, trimCommand, restoreCommand,
	jobPlanCommand, jobWorkCommand, jobCommitCommand, jobStatusCommand, jobAbortCommand,
}
