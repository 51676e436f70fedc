//go:build !purego

#include "go_asm.h"
#include "textflag.h"

// Instructions that the Go assembler lacks, on four 32-bit lanes. USHL shifts Vn left by the
// signed counts in Vm, CMGT is Vn > Vm with signs, BIC is Vn &^ Vm, and MLA adds Vn*Vm to Vd.
#define USHL(m, n, d) WORD $(0x6EA04400 | (m)<<16 | (n)<<5 | (d))
#define CMGT(m, n, d) WORD $(0x4EA03400 | (m)<<16 | (n)<<5 | (d))
#define BIC(m, n, d) WORD $(0x4E601C00 | (m)<<16 | (n)<<5 | (d))
#define MLA(m, n, d) WORD $(0x4EA09400 | (m)<<16 | (n)<<5 | (d))
#define UMAXV(n, d) WORD $(0x6EB0A800 | (n)<<5 | (d))
#define UMINV(n, d) WORD $(0x6EB1A800 | (n)<<5 | (d))

#define SPREAD(value, v) MOVW value, R15; VDUP R15, v.S4

// V31 has the numbers of the lanes.
#define NUMBER_LANES VMOVQ $0x0000000100000000, $0x0000000300000002, V31

// NEXT_LANES sets those lanes of V28 that have one of the n values.
#define START_COUNT(n) \
	NUMBER_LANES;                  \
	VDUP n, V30.S4;                \
	SPREAD($4, V29)

#define NEXT_LANES \
	CMGT(31, 30, 28);              \
	VSUB V29.S4, V30.S4, V30.S4

// A row's bits start at bit R4 of its lanes, which is bit V20 of a word. V21 is the width, V22 31 and V23 32.
#define START_ROWS \
	VDUP R2, V21.S4;               \
	SPREAD($31, V22);              \
	SPREAD($32, V23);              \
	VEOR V20.B16, V20.B16, V20.B16; \
	MOVD ZR, R4;                   \
	MOVD $32, R5

#define WORD_OF(bit, at) LSR $5, bit, at; MADD R3, R1, at, at

#define NEXT_ROW \
	VADD V21.S4, V20.S4, V20.S4;    \
	VAND V22.B16, V20.B16, V20.B16; \
	ADD  R3, R0;                    \
	SUBS $1, R5

// func unpackVector(values *uint32, packed *byte, width, stride int)
TEXT ·unpackVector(SB), NOSPLIT, $0-32
	MOVD values+0(FP), R0
	MOVD packed+8(FP), R1
	MOVD width+16(FP), R2
	MOVD stride+24(FP), R3
	START_ROWS
	SPREAD($-1, V24)
	USHL(21, 24, 24)       // the bits above a value

row:
	WORD_OF(R4, R6)
	ADD  R2, R4
	SUB  $1, R4, R7
	WORD_OF(R7, R7)
	VLD1 (R6), [V0.S4]
	VLD1 (R7), [V1.S4]
	VSUB V20.S4, V23.S4, V2.S4
	VSUB V23.S4, V2.S4, V3.S4
	USHL(3, 0, 0)
	USHL(2, 1, 1)
	VORR V1.B16, V0.B16, V0.B16
	BIC(24, 0, 0)
	VST1 [V0.S4], (R0)
	NEXT_ROW
	BNE  row
	RET

// func packVector(values *uint32, packed *byte, width, stride int)
TEXT ·packVector(SB), NOSPLIT, $0-32
	MOVD values+0(FP), R0
	MOVD packed+8(FP), R1
	MOVD width+16(FP), R2
	MOVD stride+24(FP), R3
	START_ROWS
	VEOR V3.B16, V3.B16, V3.B16 // the words so far

row:
	WORD_OF(R4, R6)
	ADD  R2, R4
	VLD1 (R0), [V0.S4]
	USHL(20, 0, 1)
	VORR V1.B16, V3.B16, V3.B16
	VST1 [V3.S4], (R6)
	VSUB V23.S4, V20.S4, V2.S4
	USHL(2, 0, 0)               // what did not fit
	VADD V21.S4, V20.S4, V2.S4
	CMGT(2, 23, 2)              // whether room is left
	VAND V2.B16, V3.B16, V3.B16
	VORR V0.B16, V3.B16, V3.B16
	NEXT_ROW
	BNE  row
	RET

// func keepVector(w *buffers, n, document int, places *place, before *uint32, last int) int
TEXT ·keepVector(SB), NOSPLIT, $0-56
	MOVD w+0(FP), R0
	MOVD n+8(FP), R1
	MOVD document+16(FP), R2
	MOVD places+24(FP), R3
	MOVD before+32(FP), R4
	MOVD last+40(FP), R5
	MOVD buffers_pending(R0), R6
	START_COUNT(R1)
	VDUP R2, V20.S4                 // the document before
	VDUP R5, V21.S4
	SPREAD($const_mostFrequent, V22)
	VEOR V23.B16, V23.B16, V23.B16  // faults
	VEOR V24.B16, V24.B16, V24.B16
	ADD  $buffers_steps, R0, R7
	ADD  $buffers_counts, R0, R8
	ADD  $buffers_kept, R0, R9
	ADD  R6<<2, R9, R10
	MOVD R1, R11

	// The documents wait in kept, ahead of what is written there.
documents:
	NEXT_LANES
	VLD1.P 16(R7), [V0.S4]
	VLD1.P 16(R8), [V3.S4]
	VAND   V28.B16, V0.B16, V0.B16
	VAND   V28.B16, V3.B16, V3.B16
	VEXT   $12, V0.B16, V24.B16, V1.B16
	VADD   V0.S4, V1.S4, V1.S4
	VEXT   $8, V1.B16, V24.B16, V2.B16
	VADD   V2.S4, V1.S4, V1.S4
	VDUP   V1.S[3], V2.S4
	VADD   V20.S4, V1.S4, V1.S4
	VADD   V2.S4, V20.S4, V20.S4

	// A step less 1 is above its document if it is 0, or if the sum wrapped.
	VADD   V28.S4, V0.S4, V0.S4
	VUMAX  V1.S4, V0.S4, V0.S4
	VUMIN  V21.S4, V1.S4, V1.S4
	VEOR   V1.B16, V0.B16, V0.B16
	VADD   V28.S4, V3.S4, V2.S4
	VORR   V3.B16, V2.B16, V2.B16
	BIC(22, 2, 2)
	VORR   V2.B16, V0.B16, V0.B16
	VORR   V0.B16, V23.B16, V23.B16
	VST1.P [V1.S4], 16(R10)
	SUBS   $4, R11
	BGT    documents

	MOVD $-1, R2
	UMAXV(23, 23)
	VMOV V23.S[0], R11
	CBNZ R11, done
	ADD  R6<<2, R9, R10
	ADD  $buffers_counts, R0, R8
	ADD  $buffers_keys, R0, R7

	// NEON has no gather.
postings:
	MOVWU.P 4(R10), R2
	MOVWU.P 4(R8), R11
	MOVHU   (R3)(R2<<1), R12
	LSR     $7, R2, R13
	MOVWU   (R4)(R13<<2), R13
	UBFX    $1, R12, $7, R14
	ADD     R14, R13
	MOVW    R13, (R9)(R6<<2)
	EOR     $const_mostFrequent, R11
	LSR     $8, R12, R14
	ORR     R14<<24, R11
	MOVW    R11, (R7)(R6<<2)
	AND     $1, R12
	ADD     R12, R6
	SUBS    $1, R1
	BNE     postings
	MOVD    R6, buffers_pending(R0)

done:
	MOVD R2, ret+48(FP)
	RET

// func splitVector(w *buffers, n int, s *summary)
TEXT ·splitVector(SB), NOSPLIT, $0-24
	MOVD  w+0(FP), R0
	MOVD  n+8(FP), R1
	MOVD  s+16(FP), R2
	START_COUNT(R1)
	ADD   $buffers_steps, R0, R3
	ADD   $buffers_counts, R0, R4
	ADD   $buffers_kept, R0, R5
	ADD   $buffers_keys, R0, R6
	SPREAD($const_mostFrequent, V24)
	SPREAD($-1, V23)
	SPREAD($-1, V25)
	VEOR  V20.B16, V20.B16, V20.B16
	VEOR  V21.B16, V21.B16, V21.B16
	VEOR  V22.B16, V22.B16, V22.B16
	VLD1R (R5), [V4.S4]             // the documents before

postings:
	NEXT_LANES
	VLD1.P 16(R5), [V0.S4]
	VLD1.P 16(R6), [V2.S4]
	VEXT   $12, V0.B16, V4.B16, V1.B16
	VMOV   V0.B16, V4.B16
	VSUB   V1.S4, V0.S4, V0.S4
	VAND   V28.B16, V0.B16, V0.B16
	VBIF   V28.B16, V25.B16, V2.B16
	BIC(2, 24, 3)
	VST1.P [V0.S4], 16(R3)
	VST1.P [V3.S4], 16(R4)
	VUMAX  V0.S4, V20.S4, V20.S4
	VUMAX  V3.S4, V21.S4, V21.S4
	VADD   V3.S4, V22.S4, V22.S4
	VUMIN  V2.S4, V23.S4, V23.S4
	SUBS   $4, R1
	BGT    postings

	UMAXV(20, 20)
	UMAXV(21, 21)
	VADDV V22.S4, V22
	UMINV(23, 23)
	FMOVS F20, summary_longestStep(R2)
	FMOVS F21, summary_highestCount(R2)
	FMOVS F22, summary_tokens(R2)
	FMOVS F23, summary_leastKey(R2)
	RET

// func leastAboveVector(keys *uint32, n int, frequency uint32) uint32
TEXT ·leastAboveVector(SB), NOSPLIT, $0-28
	MOVD  keys+0(FP), R0
	MOVD  n+8(FP), R1
	MOVWU frequency+16(FP), R2
	START_COUNT(R1)
	VDUP  R2, V20.S4
	SPREAD($const_mostFrequent, V21)
	SPREAD($-1, V22)

keys:
	NEXT_LANES
	VLD1.P 16(R0), [V0.S4]
	BIC(0, 21, 1)
	CMGT(20, 1, 1)
	VAND   V28.B16, V1.B16, V1.B16
	VUMIN  V0.S4, V22.S4, V0.S4
	VBIT   V1.B16, V0.B16, V22.B16
	SUBS   $4, R1
	BGT    keys
	UMINV(22, 22)
	FMOVS  F22, ret+24(FP)
	RET

// A byte of V0 at a bit, if it and those after it go on, puts its 7 bits below those of V1.
#define TAKE_BYTE(at) \
	VUSHR $at, V0.S4, V2.S4;       \
	VCMTST V22.S4, V2.S4, V3.S4;   \
	VAND  V3.B16, V4.B16, V4.B16;  \
	VSLI  $7, V1.S4, V2.S4;        \
	VBIT  V4.B16, V2.B16, V1.B16

// func readVarintsVector(dst *uint32, n int, src *byte, size int) int
TEXT ·readVarintsVector(SB), NOSPLIT, $0-40
	MOVD  dst+0(FP), R0
	MOVD  n+8(FP), R1
	MOVD  src+16(FP), R2
	MOVD  size+24(FP), R3
	MOVD  $·packs(SB), R4
	MOVD  ZR, R5
	VMOVQ $0x0403020103020100, $0x0605040305040302, V20 // lane i gets the 4 bytes that end with byte i+3
	VMOVQ $0x0000001200000011, $0x0000001800000014, V21 // each lane's bit of a mask, and 16 to count it
	SPREAD($0x80, V22)
	SPREAD($0x04040404, V23)
	SPREAD($0x03020100, V24)
	SPREAD($-1, V25)
	VEOR  V26.B16, V26.B16, V26.B16                     // whether a varint is too long

	// Each of 4 bytes is read as the end of a varint, and those that are one stay.
bytes:
	FMOVD -3(R2), F0
	VTBL  V20.B16, [V0.B16], V0.B16
	VUSHR $24, V0.S4, V1.S4
	VCMTST V22.S4, V1.S4, V5.S4
	VMOV  V25.B16, V4.B16
	TAKE_BYTE(16)
	TAKE_BYTE(8)
	VCMTST V22.S4, V0.S4, V3.S4
	VAND  V3.B16, V4.B16, V4.B16
	VSLI  $7, V1.S4, V0.S4
	VBIT  V4.B16, V0.B16, V1.B16
	VAND  V5.B16, V4.B16, V4.B16
	VORR  V4.B16, V26.B16, V26.B16
	BIC(5, 21, 5)
	VADDV V5.S4, V5
	VMOV  V5.S[0], R6
	AND   $15, R6, R7
	FMOVD (R4)(R7<<3), F2
	VUXTL V2.B8, V2.H8
	VUXTL V2.H4, V2.S4
	VMOV  V24.B16, V3.B16
	MLA(23, 2, 3)
	VTBL  V3.B16, [V1.B16], V1.B16
	ADD   R5<<2, R0, R7
	VST1  [V1.S4], (R7)
	ADD   R6>>4, R5
	ADD   $4, R2
	SUBS  $4, R3
	BLE   end
	CMP   R1, R5
	BLE   bytes
	B     fail

end:
	ADD  R3, R5 // less the zeros after the last
	UMAXV(26, 26)
	VMOV V26.S[0], R6
	CBZ  R6, done

fail:
	MOVD $-1, R5

done:
	MOVD R5, ret+32(FP)
	RET

// Writes the bytes of V0's lower half whose flags, in a half of V1, are 1.
#define PUT_TWO(half) \
	VMOV  V1.D[half], R6;          \
	MUL   R4, R6, R7;              \
	MUL   R5, R6;                  \
	LSR   $56, R7;                 \
	FMOVD (R3)(R7<<3), F2;         \
	VTBL  V2.B8, [V0.B16], V2.B8;  \
	FMOVD F2, (R0);                \
	ADD   R6>>56, R0

// func writeVarintsVector(dst *byte, values *uint32, n int) int
TEXT ·writeVarintsVector(SB), NOSPLIT, $0-32
	MOVD dst+0(FP), R0
	MOVD values+8(FP), R1
	MOVD n+16(FP), R2
	MOVD $·packs(SB), R3
	MOVD $0x0102040810204080, R4
	MOVD $0x0101010101010101, R5
	START_COUNT(R2)
	SPREAD($0x3FFF, V20)
	SPREAD($0x3F803F80, V21)
	SPREAD($0x01010101, V22)
	SPREAD($1, V23)

values:
	NEXT_LANES
	VLD1.P 16(R1), [V0.S4]
	VAND   V28.B16, V0.B16, V0.B16
	BIC(20, 0, 1)                  // 14 bits to each half,
	VAND   V20.B16, V0.B16, V0.B16
	VSHL   $2, V1.S4, V1.S4
	VORR   V1.B16, V0.B16, V0.B16
	VAND   V21.B16, V0.B16, V1.B16 // and 7 to each byte
	VADD   V1.S4, V0.S4, V0.S4

	// A byte is written if it or any above it has a bit.
	VUSHR $8, V0.S4, V1.S4
	VORR  V0.B16, V1.B16, V1.B16
	VUSHR $16, V1.S4, V2.S4
	VORR  V2.B16, V1.B16, V1.B16
	VUMIN V22.B16, V1.B16, V1.B16
	VUSHR $8, V1.S4, V2.S4
	VSLI  $7, V2.B16, V0.B16
	VORR  V23.B16, V1.B16, V1.B16
	PUT_TWO(0)
	VEXT  $8, V0.B16, V0.B16, V0.B16
	PUT_TWO(1)
	SUBS  $4, R2
	BGT   values
	ADD   R2, R0 // less the zeros after the last
	MOVD  dst+0(FP), R1
	SUB   R1, R0
	MOVD  R0, ret+24(FP)
	RET
