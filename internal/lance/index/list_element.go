package index

// An index on the elements of a list is refused in every version.
var listElementType = &Type{
	Name:    "ListElementIndexDetails",
	details: "ListElementIndexDetails",
	refusal: func(int32) string { return "indexes on list elements are not supported" },
}
