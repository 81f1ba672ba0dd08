id:1;in_size:32-32-3;out_size:32-32-128;kernel:3-3;stride:1-1;padding:0-1-0-1-0-1-0-1;dilation:1;groups:1;act_fun:ReLU;bias_used:No;bn_used:Yes;ope_order:CBA;connect_to:2;input_mode:Null
id:2;in_size:32-32-128;out_size:32-32-128;kernel:1-1;stride:1-1;padding:0-0-0-0-0-0-0-0;dilation:1;groups:1;act_fun:ReLU;bias_used:No;bn_used:Yes;ope_order:CBA;connect_to:3;input_mode:Direct
id:3;type:Max;in_size:32-32-128;out_size:16-16-128;kernel:2-2;stride:2-2;padding:0-0-0-0;dilation:1;act_fun:Null;bias_used:No;bn_used:No;ope_order:PAB;connect_to:4;input_mode:Direct
id:4;in_size:16-16-128;out_size:16-16-256;kernel:1-1;stride:1-1;padding:0-0-0-0-0-0-0-0;dilation:1;groups:1;act_fun:ReLU;bias_used:No;bn_used:Yes;ope_order:CBA;connect_to:5;input_mode:Direct
id:5;type:Max;in_size:16-16-256;out_size:8-8-256;kernel:2-2;stride:2-2;padding:0-0-0-0;dilation:1;act_fun:Null;bias_used:No;bn_used:No;ope_order:PAB;connect_to:6;input_mode:Direct
id:6;in_size:8-8-256;out_size:8-8-512;kernel:1-1;stride:1-1;padding:0-0-0-0-0-0-0-0;dilation:1;groups:1;act_fun:ReLU;bias_used:No;bn_used:Yes;ope_order:CBA;connect_to:7;input_mode:Direct
id:7;type:Avg;in_size:8-8-512;out_size:1-1-512;kernel:8-8;stride:1-1;padding:0-0-0-0;dilation:1;act_fun:Null;bias_used:No;bn_used:No;ope_order:PAB;connect_to:8;input_mode:Direct
id:8;in_size:512;out_size:10;dropout:0;act_fun:Null;connect_to:Null;input_mode:Direct
